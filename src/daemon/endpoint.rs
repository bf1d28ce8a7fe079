//! Where a daemon listens, and under which address and name others know it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};

use super::{DaemonError, cannot};

/// After a master restarts, all its agents connect at once.
const BACKLOG: u32 = 4096;

pub struct Endpoint {
    /// Port 0 takes any that is free.
    pub bind: SocketAddr,
    pub advertise_ip: Option<IpAddr>,
    pub advertise_port: Option<u16>,
    pub hostname: Option<String>,
    /// With no hostname given, whether to look the address up or to use it as it is.
    pub hostname_lookup: bool,
}

pub struct Listening {
    pub listener: TcpListener,
    pub address: SocketAddr,
    pub hostname: String,
}

impl Endpoint {
    pub fn at(bind: SocketAddr) -> Self {
        Self { bind, advertise_ip: None, advertise_port: None, hostname: None, hostname_lookup: true }
    }

    pub async fn listen(self) -> Result<Listening, DaemonError> {
        let (listener, bound) = bind_patiently(self.bind).await.map_err(cannot(format!("listen on {}", self.bind)))?;
        let ip = match self.advertise_ip.or(Some(bound.ip()).filter(|ip| !ip.is_unspecified())) {
            Some(ip) => ip,
            None => own_address().map_err(cannot("find this host's address; give --ip or --advertise_ip"))?,
        };
        let looked_up = || self.hostname_lookup.then(|| dns_lookup::lookup_addr(&ip).ok()).flatten();
        let hostname = self.hostname.or_else(looked_up).unwrap_or_else(|| ip.to_string());
        Ok(Listening { listener, address: SocketAddr::new(ip, self.advertise_port.unwrap_or(bound.port())), hostname })
    }
}

/// Whoever had the port, such as the daemon that we replace, may be a moment from letting it go.
async fn bind_patiently(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    for _ in 0..10 {
        match bind(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                process::time::sleep(Duration::from_millis(50)).await
            }
            outcome => return outcome,
        }
    }
    bind(address)
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit this, so one whose peer has vanished does not stay for ever.
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

/// What the host's own name resolves to, as in Mesos.
fn own_address() -> io::Result<IpAddr> {
    let addresses = dns_lookup::lookup_host(&dns_lookup::get_hostname()?)?;
    addresses.into_iter().find(IpAddr::is_ipv4).ok_or_else(|| io::Error::other("its name has no IPv4 address"))
}
