//! The one way to a handler: routing as libprocess does it, the firewall, authentication and the route's rule.

use std::rc::Rc;

use actix_web::{HttpRequest, HttpResponse, web};
use futures::future::LocalBoxFuture;
use process::trace;

use super::authentication::{self, Realm};
use super::exchange::{Exchange, HttpError};
use super::{body, system};
use crate::api::{ApiError, Daemon, Rule};

pub type Outcome = Result<HttpResponse, HttpError>;

pub struct Route<A> {
    pub path: &'static str,
    pub realm: Realm,
    pub rule: Rule,
    pub handler: for<'a> fn(&'a A, Exchange) -> LocalBoxFuture<'a, Outcome>,
}

/// Lists routes as `path => (realm, rule, async function)`.
macro_rules! routes {
    ($($path:literal => ($realm:ident, $rule:expr, $handler:path),)+) => {
        vec![$($crate::http::routes::Route {
            path: $path,
            realm: $crate::http::authentication::Realm::$realm,
            rule: $rule,
            handler: |api, exchange| Box::pin($handler(api, exchange)),
        },)+]
    };
}
pub(super) use routes;

/// A daemon's API over HTTP.
pub trait Served: Daemon + Sized {
    /// Every path also answers below this one, the name of Mesos's process.
    const PROCESS: &str;

    /// Those that the other daemon does not have.
    fn own_routes() -> Vec<Route<Self>>;

    /// Given the route and the request's target, what to answer in the handler's place.
    fn detour(&self, _route: &str, _target: &str) -> Option<HttpResponse> {
        None
    }

    fn routes() -> Vec<Route<Self>> {
        system::common_routes().into_iter().chain(Self::own_routes()).collect()
    }
}

pub struct Router<A> {
    api: A,
    routes: Vec<Route<A>>,
    disabled: Vec<String>,
}

impl<A: Served> Router<A> {
    pub fn new(api: A) -> Self {
        let disabled = api.settings().disabled_endpoints.iter().map(|path| plain(path, A::PROCESS)).collect();
        let router = Self { api, routes: A::routes(), disabled };
        for path in router.disabled.iter().filter(|path| router.find(path).is_none()) {
            tracing::warn!("--firewall_rules names {path:?}, which is not served anyway");
        }
        router
    }

    pub async fn respond(self: Rc<Self>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
        let (path, wants_gzip) = (plain(request.match_info().as_str(), A::PROCESS), body::wants_gzip(&request));
        let outcome = self.dispatch(Exchange::new(request.clone(), payload, path), &request).await;
        let mut response = body::finish(outcome.unwrap_or_else(HttpError::into_response), wants_gzip).await;
        tracing::debug!("{} {} is answered with {}", request.method(), request.path(), response.status());
        // Some clients look headers up by their exact spelling.
        response.head_mut().set_camel_case_headers(true);
        response
    }

    async fn dispatch(&self, mut exchange: Exchange, request: &HttpRequest) -> Outcome {
        match self.admit(&mut exchange, request) {
            Ok(route) => {
                let cause = exchange.header("traceparent").and_then(trace::Context::from_traceparent);
                trace::scoped(cause, (route.handler)(&self.api, exchange)).await
            }
            Err(answer) => {
                exchange.discard_body().await;
                Ok(*answer)
            }
        }
    }

    /// The route that is to handle the request, or what is answered in its place.
    fn admit(&self, exchange: &mut Exchange, request: &HttpRequest) -> Result<&Route<A>, Box<HttpResponse>> {
        let refused = |error: ApiError| Box::new(HttpError::from(error).into_response());
        if !request.path().starts_with('/') {
            return Err(refused(ApiError::invalid("the path must begin with '/'")));
        }
        let route =
            self.find(exchange.path()).ok_or_else(|| refused(ApiError::NotFound(format!("{:?}", request.path()))))?;
        if self.disabled.iter().any(|path| path == route.path || path == exchange.path()) {
            return Err(refused(ApiError::Forbidden(format!("Endpoint '{}' is disabled", request.path()).into())));
        }
        exchange.caller =
            authentication::caller(request, route.realm).map_err(|refusal| Box::new(refusal.into_response()))?;
        if let Some(detour) = self.api.detour(route.path, exchange.target()) {
            return Err(Box::new(detour));
        }
        route.rule.check(&self.api.approver(&exchange.caller)).map(|()| route).map_err(refused)
    }

    /// The route that is the longest prefix of `path`. `/` is no prefix of anything else.
    fn find(&self, path: &str) -> Option<&Route<A>> {
        self.routes.iter().filter(|route| below(path, route.path).is_some()).max_by_key(|route| route.path.len())
    }
}

/// What is left of `path` below `prefix`.
pub fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The one spelling of a path: without the process's name, and without doubled or trailing slashes.
fn plain(path: &str, process: &str) -> String {
    let mut parts = path.split('/').filter(|part| !part.is_empty()).peekable();
    parts.next_if_eq(&process);
    format!("/{}", Vec::from_iter(parts).join("/"))
}
