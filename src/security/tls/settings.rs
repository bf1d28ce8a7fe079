//! From libprocess's variables to rustls's configurations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use transfer::unverified::AnyServer;
use transfer::web::tls_provider;

use super::names::OrReverseName;
use super::{Acceptor, TlsError};

/// rustls has only strong ciphers, curves and versions, and a fixed depth.
const WITHOUT_EFFECT: [&str; 4] = ["CIPHERS", "ECDH_CURVE", "ECDH_CURVES", "VERIFY_DEPTH"];
const OLD_VERSIONS: [&str; 3] = ["ENABLE_SSL_V3", "ENABLE_TLS_V1_0", "ENABLE_TLS_V1_1"];

pub struct Settings {
    pub is_enabled: bool,
    pub(super) admits_plain: bool,
    verifies_servers: bool,
    verifies_clients: bool,
    uses_reverse_names: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    authority_file: Option<PathBuf>,
    authority_folder: Option<PathBuf>,
    ignored: Vec<&'static str>,
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Settings {
    pub fn from_environment() -> Result<Self, TlsError> {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self, TlsError> {
        let own = |name| variable(&format!("LIBPROCESS_SSL_{name}")).filter(|value| !value.is_empty());
        // Before Mesos 1.0 the prefix was SSL_. OpenSSL uses that too, so it counts only beside SSL_ENABLED.
        let text = |name| own(name).or_else(|| variable("SSL_ENABLED").and(variable(&format!("SSL_{name}"))));
        let flag = |name, default| {
            text(name).map_or(Some(default), |value| boolean(&value)).ok_or(TlsError::Value(name, "true or false"))
        };
        let is_enabled = flag("ENABLED", false)?;
        // As in Mesos, either spelling turns a check on, and who checks clients checks servers too.
        let verifies_clients = flag("REQUIRE_CLIENT_CERT", false)? | flag("REQUIRE_CERT", false)?;
        let is_asked_to_verify = verifies_clients | flag("VERIFY_CERT", false)?;
        let old = OLD_VERSIONS.into_iter().filter(|name| flag(name, false).unwrap_or(true));
        Ok(Self {
            is_enabled,
            admits_plain: flag("SUPPORT_DOWNGRADE", false)?,
            // Mesos's default is to trust any server. Who asks for https:// without its variables gets the usual care.
            verifies_servers: flag("VERIFY_SERVER_CERT", flag("VERIFY_CERT", !is_enabled)?)? || is_asked_to_verify,
            verifies_clients,
            uses_reverse_names: match text("HOSTNAME_VALIDATION_SCHEME").as_deref() {
                None => is_enabled,
                Some("legacy") => true,
                Some("openssl") => false,
                Some(_) => return Err(TlsError::Value("HOSTNAME_VALIDATION_SCHEME", "legacy or openssl")),
            },
            versions: [(&TLS13, flag("ENABLE_TLS_V1_3", true)?), (&TLS12, flag("ENABLE_TLS_V1_2", true)?)]
                .into_iter()
                .filter_map(|(version, is_allowed)| is_allowed.then_some(version))
                .collect(),
            certificate: text("CERT_FILE").map(PathBuf::from),
            key: text("KEY_FILE").map(PathBuf::from),
            authority_file: text("CA_FILE").map(PathBuf::from),
            authority_folder: text("CA_DIR").map(PathBuf::from),
            ignored: WITHOUT_EFFECT.into_iter().filter(|name| text(name).is_some()).chain(old).collect(),
        })
    }

    /// For a daemon's listener, if TLS is turned on.
    pub fn acceptor(&self) -> Result<Option<Acceptor>, TlsError> {
        if !self.is_enabled {
            return Ok(None);
        }
        self.ignored.iter().for_each(|name| tracing::warn!("LIBPROCESS_SSL_{name} has no effect"));
        if !self.verifies_servers {
            tracing::warn!("without LIBPROCESS_SSL_VERIFY_SERVER_CERT, any certificate is trusted when connecting");
        }
        let (chain, key) = self.identity()?.ok_or(TlsError::Value("CERT_FILE", "set"))?;
        let clients = if self.verifies_clients {
            let verifier = WebPkiClientVerifier::builder_with_provider(self.authorities()?, tls_provider());
            verifier.build().map_err(|_| TlsError::NoAuthority)?
        } else {
            WebPkiClientVerifier::no_client_auth()
        };
        let builder = ServerConfig::builder_with_provider(tls_provider()).with_protocol_versions(&self.versions)?;
        Ok(Some(Acceptor {
            acceptor: Arc::new(builder.with_client_cert_verifier(clients).with_single_cert(chain, key)?).into(),
            requires_certificate: self.verifies_clients,
            admits_plain: self.admits_plain,
        }))
    }

    pub fn client(&self) -> Result<ClientConfig, TlsError> {
        let servers: Arc<dyn ServerCertVerifier> = if self.verifies_servers {
            let verifier = WebPkiServerVerifier::builder_with_provider(self.authorities()?, tls_provider());
            let verifier = verifier.build().map_err(|_| TlsError::NoAuthority)?;
            if self.uses_reverse_names { Arc::new(OrReverseName(verifier)) } else { verifier }
        } else {
            Arc::new(AnyServer)
        };
        let builder = ClientConfig::builder_with_provider(tls_provider()).with_protocol_versions(&self.versions)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(servers);
        Ok(match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        })
    }

    fn identity(&self) -> Result<Option<Identity>, TlsError> {
        let Some(certificate) = &self.certificate else { return Ok(None) };
        let key = self.key.as_ref().ok_or(TlsError::Value("KEY_FILE", "set"))?;
        Ok(Some((read_pem("CERT_FILE", certificate)?, read_pem("KEY_FILE", key)?.swap_remove(0))))
    }

    /// The host's, unless some are named.
    fn authorities(&self) -> Result<Arc<RootCertStore>, TlsError> {
        let mut roots = RootCertStore::empty();
        if let Some(file) = &self.authority_file {
            read_pem("CA_FILE", file)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
        }
        roots.add_parsable_certificates(match (&self.authority_file, &self.authority_folder) {
            (_, Some(folder)) => rustls_native_certs::load_certs_from_paths(None, Some(folder)).certs,
            (None, None) => rustls_native_certs::load_native_certs().certs,
            (Some(_), None) => Vec::new(),
        });
        Ok(Arc::new(roots))
    }
}

/// At least one.
fn read_pem<T: PemObject>(variable: &'static str, path: &Path) -> Result<Vec<T>, TlsError> {
    let read = || {
        let bytes = std::fs::read(path).map_err(pem::Error::Io)?;
        let found: Vec<T> =
            T::pem_slice_iter(encoding_rs::UTF_8.decode(&bytes).0.as_bytes()).collect::<Result<_, _>>()?;
        if found.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(found) }
    };
    read().map_err(|cause| TlsError::File(variable, path.into(), cause))
}

fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> Result<Settings, TlsError> {
        let value = |name: &str| variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        Settings::read(|name| value(name).map(str::to_owned))
    }

    #[test]
    fn the_variables_mean_what_they_meant_to_libprocess() {
        let checks = |variables| read(variables).map(|it| (it.is_enabled, it.verifies_servers, it.verifies_clients));
        assert_eq!(checks("").unwrap(), (false, true, false));
        assert_eq!(checks("LIBPROCESS_SSL_ENABLED=1").unwrap(), (true, false, false));
        assert_eq!(checks("SSL_ENABLED=true SSL_REQUIRE_CERT=true").unwrap(), (true, true, true));
        assert_eq!(checks("SSL_ENABLED=1 LIBPROCESS_SSL_REQUIRE_CLIENT_CERT=1").unwrap(), (true, true, true));
        assert_eq!(checks("SSL_ENABLED=1 SSL_REQUIRE_CERT=1 SSL_REQUIRE_CLIENT_CERT=0").unwrap(), (true, true, true));
        assert_eq!(checks("SSL_ENABLED=1 SSL_VERIFY_CERT=1 SSL_VERIFY_SERVER_CERT=0").unwrap(), (true, true, false));
        assert_eq!(
            checks("LIBPROCESS_SSL_ENABLED=on").unwrap_err().to_string(),
            "LIBPROCESS_SSL_ENABLED must be true or false"
        );
    }

    #[test]
    fn openssls_own_variable_is_not_taken_for_ours() {
        assert!(read("LIBPROCESS_SSL_ENABLED=1 SSL_CERT_FILE=/etc/ssl/bundle.pem").unwrap().certificate.is_none());
    }
}
