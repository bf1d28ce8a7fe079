//! The CRAM-MD5 mechanism of RFC 2195.

use std::net::IpAddr;

use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use rand::TryRng;
use rand::rngs::SysRng;
use subtle::ConstantTimeEq;

pub const MECHANISM: &str = "CRAM-MD5";

/// `None` if the kernel gives no random numbers. A node's own would not do: they can be foretold from its ids.
pub fn challenge(host: IpAddr) -> Option<String> {
    Some(format!("<{}.{}@{host}>", SysRng.try_next_u64().ok()?, SysRng.try_next_u64().ok()?))
}

/// The principal, if the response proves that its sender has that principal's secret.
pub fn verify(challenge: &str, response: &[u8], secret_of: impl Fn(&str) -> Option<Vec<u8>>) -> Option<String> {
    let (principal, digest) = str::from_utf8(response).ok()?.rsplit_once(' ')?;
    let secret = secret_of(principal);
    // An unknown principal takes as long as a wrong secret.
    let mac = Hmac::<Md5>::new_from_slice(secret.as_deref().unwrap_or_default()).ok()?.chain_update(challenge);
    let expected: String = mac.finalize().into_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
    let is_right = bool::from(expected.as_bytes().ct_eq(digest.as_bytes()));
    (is_right && secret.is_some()).then(|| principal.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_the_rfc_holds_only_as_it_stands() {
        let secret_of = |principal: &str| principal.starts_with("tim").then(|| b"tanstaaftanstaaf".to_vec());
        let check =
            |response: &str| verify("<1896.697170952@postoffice.reston.mci.net>", response.as_bytes(), secret_of);
        assert_eq!(check("tim b913a602c7eda7a495b4e6e7334d3890").unwrap(), "tim");
        assert_eq!(check("tim the 2nd b913a602c7eda7a495b4e6e7334d3890").unwrap(), "tim the 2nd");
        for wrong in ["tim b913a602c7eda7a495b4e6e7334d3891", "tim b913", "tim ", "tim", ""] {
            assert_eq!(check(wrong), None);
        }
        // The digest of nothing under an empty key.
        assert_eq!(verify("", b"bob 74e6f7298a9c2d168935f58c001bad88", secret_of), None);
    }
}
