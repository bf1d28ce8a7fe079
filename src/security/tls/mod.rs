//! TLS on every connection between daemons and clients, set up by libprocess's `LIBPROCESS_SSL_*` variables.

mod names;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

pub use self::settings::Settings;

/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 0x16;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("LIBPROCESS_SSL_{0} must be {1}")]
    Value(&'static str, &'static str),
    #[error("LIBPROCESS_SSL_{0}: {1}: {2}")]
    File(&'static str, PathBuf, rustls::pki_types::pem::Error),
    #[error("the certificates and key of LIBPROCESS_SSL_* cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("no certificate authority was found; give LIBPROCESS_SSL_CA_FILE or LIBPROCESS_SSL_CA_DIR")]
    NoAuthority,
}

pub struct Acceptor {
    acceptor: TlsAcceptor,
    requires_certificate: bool,
    admits_plain: bool,
}

impl Acceptor {
    pub fn admits_only_certified(&self) -> bool {
        self.requires_certificate && !self.admits_plain
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        let mut first = [0];
        if self.admits_plain && stream.peek(&mut first).await? > 0 && first != [HANDSHAKE] {
            return Ok(Either::Left(stream));
        }
        Ok(Either::Right(Box::new(self.acceptor.accept(stream).await?.into())))
    }
}

/// Connects to a peer, with TLS if this process's environment asks for it.
pub async fn connect(address: SocketAddr) -> io::Result<Stream> {
    static CONFIG: LazyLock<Result<Option<Arc<ClientConfig>>, TlsError>> = LazyLock::new(|| {
        let settings = Settings::from_environment()?;
        settings.is_enabled.then(|| settings.client().map(Arc::new)).transpose()
    });
    let config = CONFIG.as_ref().map_err(io::Error::other)?;
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(config) = config.clone() else { return Ok(Either::Left(stream)) };
    Ok(Either::Right(Box::new(TlsConnector::from(config).connect(address.ip().into(), stream).await?.into())))
}
