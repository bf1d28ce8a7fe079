//! An operator's browser also shows pages of other sites, which can make it send requests with the operator's credentials.

use std::net::IpAddr;

use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, mime};
use reqwest::Url;

use crate::security::{Gate, Realm};

const FOR_PAGES: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
const FOR_DATA: &str = "default-src 'none'; frame-ancestors 'none'";
/// The one endpoint of Mesos on which a GET changes something, by its last part: slashes may be doubled.
const CHANGED_BY_GET: &str = "/toggle";
/// The endpoints that change something and have a realm of their own, likewise.
const OWN_REALMS: [(&str, Realm); 2] = [("/scheduler", Realm::Scheduler), ("/executor", Realm::Executor)];

/// Turns away a change that a page of another site asks for. Clients that are no browsers send neither header.
pub fn refusal(request: &HttpRequest, gate: &Gate) -> Option<HttpResponse> {
    let path = request.match_info().as_str();
    if request.method().is_safe() && !path.contains(CHANGED_BY_GET) {
        return None;
    }
    let needs_credentials = gate.guards(Realm::ReadWrite)
        && OWN_REALMS.iter().all(|(part, realm)| !path.contains(part) || gate.guards(*realm));
    let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = match text("origin") {
        Some(origin) => is_own_origin(origin, text("host").unwrap_or_default(), gate, needs_credentials),
        None => text("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none")),
    };
    let cause = "this comes from a page of another site; if the site is this daemon's, name it in --browser_hostnames";
    (!is_ours).then(|| HttpResponse::Forbidden().content_type(mime::TEXT_PLAIN_UTF_8).body(cause))
}

fn is_own_origin(origin: &str, host: &str, gate: &Gate, needs_credentials: bool) -> bool {
    let Ok(origin) = Url::parse(origin) else { return false };
    let name = origin.host_str().unwrap_or_default();
    let is_listed = gate.hostnames.iter().any(|own| own.eq_ignore_ascii_case(name));
    // Any site can point its own name at our address. The browser has no credentials for that name, though.
    let cannot_be_rebound =
        name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || needs_credentials;
    // The port counts, because tasks serve pages on other ports of our host. A proxy must pass `Host` on.
    origin.authority().eq_ignore_ascii_case(host) && (is_listed || cannot_be_rebound)
}

/// Keeps a browser from loading anything foreign into our pages, and from taking data for a page.
pub fn confine(response: &mut HttpResponse) {
    let headers = response.headers_mut();
    let Some(kind) = headers.get(header::CONTENT_TYPE) else { return };
    let policy = if kind.as_bytes().starts_with(b"text/html") { FOR_PAGES } else { FOR_DATA };
    if !headers.contains_key(header::CONTENT_SECURITY_POLICY) {
        headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy));
    }
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;

    #[test]
    fn only_our_own_pages_change_anything() {
        let mut gate = Gate::open("master");
        gate.hostnames.push("master.example".into());
        for (origin, host, is_ours) in [
            ("http://10.0.0.1:5050", "10.0.0.1:5050", true),
            ("http://[::1]:5050", "[::1]:5050", true),
            ("https://master.example", "Master.example", true),
            ("http://master.example:31000", "master.example:5050", false),
            ("http://other.example", "10.0.0.1:5050", false),
            ("http://rebound.example:5050", "rebound.example:5050", false),
            ("null", "10.0.0.1:5050", false),
        ] {
            let request = TestRequest::post().insert_header(("origin", origin)).insert_header(("host", host));
            assert_eq!(refusal(&request.to_http_request(), &gate).is_none(), is_ours, "{origin}");
        }
        let followed = |path| TestRequest::get().uri(path).insert_header(("sec-fetch-site", "cross-site"));
        assert!(refusal(&followed("/").to_http_request(), &gate).is_none());
        assert!(refusal(&followed("/logging/%74oggle?level=3").to_http_request(), &gate).is_some());
    }
}
