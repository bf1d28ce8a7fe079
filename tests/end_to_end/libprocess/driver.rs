//! What a driver in libmesos puts on the wire, over any stream. Messages are given and taken as JSON.

#![expect(clippy::disallowed_types, reason = "only one task at a time waits to be hung up on")]

use std::pin::{Pin, pin};
use std::time::Duration;

use futures::{Stream, StreamExt};
use hmac::{Hmac, KeyInit, Mac};
use protocol::v0;
use protocol::wire::{Encoding, Shaped, from_json_value, to_json_value};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

const PATIENCE: Duration = Duration::from_secs(60);

struct Received {
    from: String,
    kind: String,
    body: Vec<u8>,
}

/// One process. Dropping it closes all its connections.
pub struct Driver {
    pub pid: String,
    /// Where its messages go.
    pub to: String,
    outgoing: Pin<Box<dyn AsyncWrite>>,
    inbox: mpsc::UnboundedReceiver<Received>,
    untaken: Vec<Received>,
    hang_up: watch::Sender<()>,
    tasks: JoinSet<()>,
}

fn kind_of<M>() -> &'static str {
    std::any::type_name::<M>().rsplit(':').next().unwrap()
}

async fn receive(connection: impl AsyncRead + AsyncWrite, inbox: mpsc::UnboundedSender<Received>) -> Option<()> {
    let mut connection = pin!(BufReader::new(connection));
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            connection.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
        }
        let mut body = Vec::new();
        if head.contains("Transfer-Encoding: chunked") {
            let mut size = String::new();
            connection.read_line(&mut size).await.ok()?;
            body.resize(usize::from_str_radix(size.trim(), 16).ok()?, 0);
            connection.read_exact(&mut body).await.ok()?;
            connection.read_exact(&mut [0; b"\r\n0\r\n\r\n".len()]).await.ok()?;
        }
        let word_after = |mark| Some(head.split_once(mark)?.1.split_whitespace().next()?.to_owned());
        inbox
            .send(Received { from: word_after("Libprocess-From:")?, kind: word_after("/mesos.internal.")?, body })
            .ok()?;
        connection.write_all(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n").await.ok()?;
    }
}

impl Driver {
    /// `incoming` gives the connections that are opened to `pid`.
    pub fn new<S>(pid: String, incoming: impl Stream<Item = S> + Send + 'static) -> Self
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let ((deliver, inbox), hang_up, mut tasks) =
            (mpsc::unbounded_channel(), watch::Sender::new(()), JoinSet::new());
        let hung_up = hang_up.subscribe();
        tasks.spawn(incoming.for_each_concurrent(None, move |connection| {
            let (deliver, mut hung_up) = (deliver.clone(), hung_up.clone());
            hung_up.mark_unchanged();
            async move {
                tokio::select! {
                    biased;
                    _ = hung_up.changed() => {}
                    _ = receive(connection, deliver) => {}
                }
            }
        }));
        Self {
            pid,
            to: String::new(),
            outgoing: Box::pin(tokio::io::sink()),
            inbox,
            untaken: Vec::new(),
            hang_up,
            tasks,
        }
    }

    pub fn link(&mut self, to: &str, connection: impl AsyncRead + AsyncWrite + Send + 'static) {
        let (mut replies, outgoing) = tokio::io::split(connection);
        self.tasks.spawn(async move { drop(tokio::io::copy(&mut replies, &mut tokio::io::sink()).await) });
        (self.to, self.outgoing) = (to.to_owned(), Box::pin(outgoing));
    }

    /// Closes the connections that were opened to it, and takes new ones.
    #[allow(dead_code, reason = "only the simulator's tests, which share this file, need it")]
    pub fn hang_up(&self) {
        self.hang_up.send_replace(());
    }

    pub async fn post(&mut self, from: &str, to: &str, kind: &str, body: &[u8]) {
        let (name, length) = (to.split('@').next().unwrap(), body.len());
        let head = format!(
            "POST /{name}/mesos.{kind} HTTP/1.1\r\nLibprocess-From: {from}\r\nContent-Length: {length}\r\n\r\n"
        );
        self.outgoing.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        self.outgoing.flush().await.unwrap();
    }

    pub async fn send_as<M: Shaped>(&mut self, from: &str, to: &str, message: Value) {
        let kind =
            if kind_of::<M>() == "Call" { "scheduler.Call".to_owned() } else { format!("internal.{}", kind_of::<M>()) };
        self.post(from, to, &kind, &from_json_value::<M>(&message).unwrap().encode_to_vec()).await;
    }

    pub async fn send<M: Shaped>(&mut self, message: Value) {
        self.send_as::<M>(&self.pid.clone(), &self.to.clone(), message).await;
    }

    /// The oldest message of this type that has not been taken, and its sender.
    pub async fn take_with_sender<M: Shaped>(&mut self) -> (Value, String) {
        loop {
            if let Some(place) = self.untaken.iter().position(|message| message.kind == kind_of::<M>()) {
                let Received { from, body, .. } = self.untaken.remove(place);
                return (to_json_value(&Encoding::Protobuf.decode::<M>(&body).unwrap()), from);
            }
            match tokio::time::timeout(PATIENCE, self.inbox.recv()).await {
                Ok(Some(message)) => self.untaken.push(message),
                _ => panic!("no {} came, only {:?}", kind_of::<M>(), self.drain()),
            }
        }
    }

    /// As a driver does, it takes a message only from the process that it talks to.
    pub async fn take<M: Shaped>(&mut self) -> Value {
        let (message, from) = self.take_with_sender::<M>().await;
        assert_eq!(from, self.to);
        message
    }

    /// Throws away what has come and has not been taken, and returns its types.
    pub fn drain(&mut self) -> Vec<String> {
        let arrived = std::iter::from_fn(|| self.inbox.try_recv().ok());
        self.untaken.drain(..).chain(arrived).map(|message| message.kind.replace("Message", "")).collect()
    }
}

/// What only a scheduler does.
impl Driver {
    /// Runs CRAM-MD5 from a second process, up to the response. The verdict is the caller's to take.
    pub async fn authenticate(&mut self, principal: &str, secret: &str) {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let me = format!("crammd5-authenticatee(1)@{}", self.pid.split_once('@').unwrap().1);
        self.send_as::<v0::AuthenticateMessage>(&me, &self.to.clone(), json!({"pid": self.pid})).await;
        let (_, session) = self.take_with_sender::<v0::AuthenticationMechanismsMessage>().await;
        self.send_as::<v0::AuthenticationStartMessage>(&me, &session, json!({"mechanism": "CRAM-MD5"})).await;
        let (step, _) = self.take_with_sender::<v0::AuthenticationStepMessage>().await;
        let challenge = BASE64_STANDARD.decode(step["data"].as_str().unwrap()).unwrap();
        let digest = Hmac::<md5::Md5>::new_from_slice(secret.as_bytes()).unwrap().chain_update(challenge).finalize();
        let hex: String = digest.into_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        let response = json!({"data": BASE64_STANDARD.encode(format!("{principal} {hex}"))});
        self.send_as::<v0::AuthenticationStepMessage>(&me, &session, response).await;
    }

    pub async fn subscribe(&mut self, info: &Value, force: bool) {
        let subscribe = json!({"framework_info": info, "force": force});
        self.send::<v0::Call>(json!({"type": "SUBSCRIBE", "framework_id": info["id"], "subscribe": subscribe})).await;
    }

    /// Subscribes a new framework, and puts its id into `info`.
    pub async fn register(&mut self, info: &mut Value) {
        self.subscribe(info, false).await;
        info["id"] = self.take::<v0::FrameworkRegisteredMessage>().await["framework_id"].take();
    }

    pub async fn call(&mut self, info: &Value, kind: &str, body: Value) {
        let call = json!({"framework_id": info["id"], "type": kind, kind.to_lowercase(): body});
        self.send::<protocol::v1::scheduler::Call>(call).await;
    }

    pub async fn offer(&mut self) -> Value {
        self.take::<v0::ResourceOffersMessage>().await["offers"][0].take()
    }

    pub async fn accept(&mut self, info: &Value, offer: &Value, operations: Value) {
        let accept = json!({"offer_ids": [offer["id"]], "operations": operations, "filters": {"refuse_seconds": 0}});
        self.call(info, "ACCEPT", accept).await;
    }

    /// The next status in this state. Every update on the way is acknowledged, if it is marked for that.
    pub async fn status(&mut self, state: &str) -> Value {
        loop {
            let mut message = self.take::<v0::StatusUpdateMessage>().await;
            let update = message["update"].take();
            assert_eq!(update["uuid"].is_null(), message["pid"].is_null());
            if !update["uuid"].is_null() {
                let (agent, task) = (&update["agent_id"], &update["status"]["task_id"]);
                let receipt = json!({"agent_id": agent, "task_id": task, "uuid": update["uuid"]});
                self.call(&json!({"id": update["framework_id"]}), "ACKNOWLEDGE", receipt).await;
            }
            if update["status"]["state"] == state {
                return update["status"].clone();
            }
        }
    }

    pub async fn error(&mut self) -> String {
        self.take::<v0::FrameworkErrorMessage>().await["message"].as_str().unwrap().to_owned()
    }
}

pub fn scalar(name: &str, value: f64) -> Value {
    json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})
}

pub fn task(id: &str, offer: &Value, line: &str) -> Value {
    let resources = [scalar("cpus", 0.1), scalar("mem", 32.0)];
    json!({"name": id, "task_id": {"value": id}, "agent_id": offer["agent_id"], "resources": resources, "command": {"value": line}})
}

pub fn launch(task: &Value) -> Value {
    json!([{"type": "LAUNCH", "launch": {"task_infos": [task]}}])
}
