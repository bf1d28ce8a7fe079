//! A daemon's address, as people and Mesos write it.

use reqwest::Url;

use super::Error;
use crate::security::tls::Settings;

/// Reads `HOST:PORT`, also as Mesos's `master@HOST:PORT` and as a URL. With no scheme, the environment decides on TLS.
pub fn parse_address(text: &str) -> Result<Url, Error> {
    parse_with_scheme(text, default_scheme()?)
}

pub fn default_scheme() -> Result<&'static str, Error> {
    Ok(if Settings::from_environment()?.is_enabled { "https" } else { "http" })
}

pub fn parse_with_scheme(text: &str, scheme: &str) -> Result<Url, Error> {
    let (given, address) = text.trim().split_once("://").map_or((None, text.trim()), |(it, rest)| (Some(it), rest));
    // What stands before the host is a process's name, or a password that must not be shown.
    let address = address.rsplit('@').next().unwrap_or_default().trim_end_matches('/');
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = Url::parse(&format!("{}://{address}", given.unwrap_or(scheme))).ok();
    url.filter(|url| has_port && url.path() == "/" && matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::Address(given.map_or_else(|| address.to_owned(), |it| format!("{it}://{address}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses() {
        for good in ["host:5050", "master@host:5050", "http://host:5050/", " host:5050\n"] {
            assert_eq!(parse_address(good).unwrap().as_str(), "http://host:5050/");
        }
        assert_eq!(parse_address("https://host:5050").unwrap().scheme(), "https");
        for bad in ["", "host", "host:port", "host:5050/path", "ftp://host:5050"] {
            assert!(parse_address(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_refusal_shows_the_scheme_but_no_password() {
        let refusal = parse_address("ftp://user:hunter2@host:5050").unwrap_err().to_string();
        assert_eq!(refusal, r#""ftp://host:5050" is not of the form HOST:PORT, or http(s)://HOST:PORT"#);
    }
}
