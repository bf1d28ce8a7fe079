//! A stand-in for a daemon of Apache Mesos, which gives fixed answers and remembers what it was asked.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use protocol::v1::master::{Call, Response};
use protocol::wire::{Encoding, from_json_value};
use serde_json::{Value, json};

#[derive(Default)]
struct Script {
    /// By the path of a GET, or the type of a master's call.
    answers: BTreeMap<String, Value>,
    asked: Vec<String>,
    /// A follower sends every request there.
    leader: Option<String>,
}

pub struct Mesos {
    pub address: String,
    script: Arc<Mutex<Script>>,
}

impl Mesos {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mesos = Self { address: listener.local_addr().unwrap().to_string(), script: Arc::default() };
        let script = mesos.script.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = serve(&client, &script)));
        mesos.answer("/version", json!({"build_user": "", "version": "1.11.0"}));
        mesos
    }

    pub fn following(leader: &Self) -> Self {
        let follower = Self::start();
        follower.script.lock().unwrap().leader = Some(leader.address.clone());
        follower
    }

    /// For a call, `answer` is the one member of the response beside its type.
    pub fn answer(&self, request: &str, answer: Value) {
        self.script.lock().unwrap().answers.insert(request.to_owned(), answer);
    }

    pub fn was_only_read(&self) -> bool {
        self.script.lock().unwrap().asked.iter().all(|request| request.starts_with("GET_") || request.starts_with('/'))
    }
}

fn serve(mut client: &TcpStream, script: &Mutex<Script>) -> io::Result<()> {
    let mut reader = BufReader::new(client);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let target = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let is_call = target == "/api/v1";
    let request =
        if is_call { Encoding::Protobuf.decode::<Call>(&body).unwrap().r#type().as_str_name() } else { target };

    let mut script = script.lock().unwrap();
    script.asked.push(request.to_owned());
    let (status, body) = match (&script.leader, script.answers.get(request)) {
        (Some(leader), _) => (format!("307 Temporary Redirect\r\nLocation: //{leader}{target}"), Vec::new()),
        (None, None) => ("404 Not Found".to_owned(), Vec::new()),
        (None, Some(answer)) if is_call => {
            let response: Response =
                from_json_value(&json!({"type": request, request.to_lowercase(): answer})).unwrap();
            ("200 OK".to_owned(), Encoding::Protobuf.encode(&response))
        }
        (None, Some(answer)) => ("200 OK".to_owned(), answer.to_string().into_bytes()),
    };
    write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len())?;
    client.write_all(&body)
}
