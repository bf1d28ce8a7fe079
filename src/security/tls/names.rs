//! libprocess's `legacy` scheme of host names: a server that is dialled by address may bear the name that it resolves to.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

#[derive(Debug)]
pub struct OrReverseName(pub Arc<WebPkiServerVerifier>);

type Signed = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for OrReverseName {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify = |name: &ServerName<'_>| self.0.verify_server_cert(own, chain, name, ocsp, now);
        match (verify(dialled), dialled) {
            (
                Err(error @ Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })),
                ServerName::IpAddress(address),
            ) => {
                let name = dns_lookup::lookup_addr(&(*address).into()).ok().and_then(|name| name.try_into().ok());
                name.map_or(Err(error), |name: ServerName<'_>| verify(&name))
            }
            (verdict, _) => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.0.verify_tls12_signature(message, by, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.0.verify_tls13_signature(message, by, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
