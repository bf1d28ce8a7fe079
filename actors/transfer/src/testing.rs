//! A web server on loopback for tests, whose answers are as slow or as broken as a test likes.

#![expect(clippy::disallowed_methods, reason = "it serves real sockets, so it has no part in a simulation")]

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// One request, with the connection that it came on.
pub struct Exchange<'a> {
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub stream: &'a mut dyn Stream,
    /// What lies under `stream`.
    pub socket: &'a TcpStream,
}

impl Exchange<'_> {
    /// With no length, the body ends when the connection does.
    pub fn begin(&mut self, status: u16, headers: &[(&str, &str)], length: Option<usize>) -> io::Result<()> {
        let mut head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\n");
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        head.extend(length.map(|length| format!("Content-Length: {length}\r\n")));
        self.send(format!("{head}\r\n"))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.write_all(bytes.as_ref()).and_then(|()| self.stream.flush())
    }

    pub fn answer(&mut self, status: u16, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> io::Result<()> {
        self.begin(status, headers, Some(body.as_ref().len())).and_then(|()| self.send(body))
    }

    pub fn wait_for_hang_up(&mut self) {
        let _ = io::copy(self.stream, &mut io::sink());
    }
}

/// It stops listening when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

type Handler = dyn Fn(&mut Exchange<'_>) -> io::Result<()> + Send + Sync;

struct Shared {
    handler: Box<Handler>,
    tls: Option<Arc<ServerConfig>>,
    /// The target of each request, and whether its handler has returned.
    requests: Mutex<Vec<(String, bool)>>,
    is_stopped: AtomicBool,
}

impl Server {
    pub fn start(
        tls: Option<ServerConfig>,
        handler: impl Fn(&mut Exchange<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (handler, tls) = (Box::new(handler), tls.map(Arc::new));
        let shared = Arc::new(Shared { handler, tls, requests: Mutex::default(), is_stopped: false.into() });
        let server = Self { address: listener.local_addr()?, shared: shared.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !shared.is_stopped.load(Ordering::SeqCst)) {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(&socket));
            }
        });
        Ok(server)
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.shared.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// How many requests have had `part` in their target.
    pub fn requests(&self, part: &str) -> usize {
        self.shared.requests().iter().filter(|(target, _)| target.contains(part)).count()
    }

    pub fn is_idle(&self) -> bool {
        self.shared.requests().iter().all(|(_, is_over)| *is_over)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn requests(&self) -> std::sync::MutexGuard<'_, Vec<(String, bool)>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, socket: &TcpStream) -> io::Result<()> {
        let mut stream: Box<dyn Stream> = match self.tls.clone() {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).map_err(io::Error::other)?, socket)),
            None => Box::new(socket),
        };
        let mut lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let target = lines.next().and_then(|line| Some(line.split(' ').nth(1)?.to_owned()));
        let target = target.ok_or(io::ErrorKind::InvalidData)?;
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers = lines.filter_map(header).collect();
        let number = {
            let mut requests = self.requests();
            requests.push((target.clone(), false));
            requests.len() - 1
        };
        let outcome = (self.handler)(&mut Exchange { target, headers, stream: &mut stream, socket });
        self.requests()[number].1 = true;
        outcome
    }
}
