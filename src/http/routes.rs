//! Routing as libprocess does it, which clients lean on.

use std::rc::Rc;

use actix_web::{HttpRequest, HttpResponse, web};
use futures::future::LocalBoxFuture;
use process::trace;

use super::authentication::{self, Realm};
use super::exchange::{Exchange, HttpError};
use crate::api::ApiError;

pub type Outcome = Result<HttpResponse, HttpError>;
pub type Handler<A> = for<'a> fn(&'a A, Exchange) -> LocalBoxFuture<'a, Outcome>;

/// Lists routes as `path => async function`.
macro_rules! routes {
    ($($path:literal => $handler:path,)+) => {
        &[$(($path, |api, exchange| Box::pin($handler(api, exchange))),)+]
    };
}
pub(super) use routes;

pub struct Router<A: 'static> {
    pub api: A,
    /// Every path also answers below this one, the name of Mesos's process.
    pub process: &'static str,
    pub routes: &'static [(&'static str, Handler<A>)],
}

impl<A> Router<A> {
    pub async fn respond(self: Rc<Self>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
        let outcome = match self.find(request.match_info().as_str()) {
            Some((route, handler)) => {
                let caller = match authentication::caller(&request, realm_of(route)) {
                    Ok(caller) => caller,
                    Err(refusal) => return refusal.into_response(),
                };
                let mut exchange = Exchange::new(request, payload);
                exchange.caller = caller;
                trace::scoped(
                    exchange.header("traceparent").and_then(trace::Context::from_traceparent),
                    handler(&self.api, exchange),
                )
                .await
            }
            None => Err(ApiError::NotFound(format!("{:?}", request.path())).into()),
        };
        let mut response = outcome.unwrap_or_else(HttpError::into_response);
        // Some clients look headers up by their exact spelling.
        response.head_mut().set_camel_case_headers(true);
        response
    }

    /// The route that is the longest prefix of `path`.
    fn find(&self, path: &str) -> Option<(&'static str, Handler<A>)> {
        let below = |path: &'_ str, prefix: &str| {
            path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let path = if below(path, self.process) { &path[self.process.len()..] } else { path };
        self.routes.iter().filter(|(route, _)| below(path, route)).max_by_key(|(route, _)| route.len()).copied()
    }
}

fn realm_of(route: &str) -> Realm {
    match route {
        "/health" | "/version" => Realm::Open,
        "/api/v1" | "/mesolith/leaks/retry" => Realm::ReadWrite,
        "/api/v1/scheduler" => Realm::Scheduler,
        "/api/v1/executor" => Realm::Executor,
        _ => Realm::ReadOnly,
    }
}
