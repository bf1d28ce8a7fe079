//! TLS on every connection between daemons and clients, set up by libprocess's `LIBPROCESS_SSL_*` variables.

mod names;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::ClientConfig;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use tokio_util::either::Either;

pub use self::settings::Settings;

/// The first byte of a TLS connection.
const HANDSHAKE: u8 = 0x16;
/// A peer without TLS may take a handshake for the start of a request, and wait for more.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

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

/// Connects to a peer, with TLS if this process's environment asks for it. If that also allows a downgrade, a peer
/// that fails the handshake is tried again without.
pub async fn connect(address: SocketAddr) -> io::Result<Stream> {
    type Secured = Option<(Arc<ClientConfig>, bool)>;
    static CONFIG: LazyLock<Result<Secured, TlsError>> = LazyLock::new(|| {
        let settings = Settings::from_environment()?;
        settings.is_enabled.then(|| Ok((Arc::new(settings.client()?), settings.admits_plain))).transpose()
    });
    let Some((config, admits_plain)) = CONFIG.as_ref().map_err(io::Error::other)? else {
        return connect_plain(address).await.map(Either::Left);
    };
    let handshake = TlsConnector::from(config.clone()).connect(address.ip().into(), connect_plain(address).await?);
    match process::time::within(HANDSHAKE_TIMEOUT, handshake).await.map_err(io::Error::other).flatten() {
        Err(_) if *admits_plain => connect_plain(address).await.map(Either::Left),
        secured => Ok(Either::Right(Box::new(secured?.into()))),
    }
}

async fn connect_plain(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // With no heartbeats, nothing else would notice a host that has vanished.
    socket.set_keepalive(true)?;
    socket.set_nodelay(true)?;
    socket.connect(address).await
}
