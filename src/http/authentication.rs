//! Who made a request.

use std::rc::Rc;

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, mime};
use protocol::authorization::Caller;

use crate::security::Gate;
pub use crate::security::Realm;

pub struct Unauthenticated {
    challenge: String,
}

pub fn caller(request: &HttpRequest, realm: Realm) -> Result<Caller, Unauthenticated> {
    let gate = request.app_data::<Rc<Gate>>().expect("the server gives every request its gate");
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    gate.identify(realm, authorization).ok_or_else(|| Unauthenticated { challenge: gate.challenge(realm) })
}

impl Unauthenticated {
    pub fn into_response(self) -> HttpResponse {
        HttpResponse::Unauthorized()
            .insert_header((header::WWW_AUTHENTICATE, self.challenge))
            .content_type(mime::TEXT_PLAIN_UTF_8)
            .body("the credentials are missing or wrong")
    }
}
