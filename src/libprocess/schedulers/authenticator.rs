//! SASL exchanges, each with a process of its own, and which pids have passed one.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use process::{Guard, Map, time};
use protocol::v0;

use super::cram_md5::{self, MECHANISM};
use crate::libprocess::message::{Dropped, Message, Named};
use crate::libprocess::pid::{MASTER, Upid};
use crate::libprocess::post::{MAX_LINES, Peer, Post};

type Secrets = dyn Fn(&str) -> Option<Vec<u8>>;

pub struct Authentication {
    pub is_required: bool,
    /// Gives a principal's secret.
    pub secrets: Box<Secrets>,
    /// For a whole exchange.
    pub timeout: Duration,
}

/// Who a pid has shown itself to be.
#[derive(Clone)]
pub struct Proof {
    pub principal: String,
    /// Anyone can write a pid into a header, so the proof holds only for messages that come from where it did.
    pub source: IpAddr,
}

pub struct Authenticator {
    settings: Authentication,
    post: Rc<Post>,
    serial: Cell<u64>,
    /// By the name of our process.
    exchanges: RefCell<Map<String, Exchange>>,
    /// Each lasts until its process exits.
    proofs: RefCell<Map<Upid, (Proof, Guard)>>,
}

struct Exchange {
    client: Peer,
    source: IpAddr,
    /// The process that the client speaks for.
    subject: Upid,
    challenge: Option<String>,
    _timeout: Guard,
}

impl Authenticator {
    pub fn new(settings: Authentication, post: Rc<Post>) -> Rc<Self> {
        Rc::new(Self {
            settings,
            post,
            serial: Cell::new(0),
            exchanges: Default::default(),
            proofs: Default::default(),
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.exchanges.borrow().contains_key(name)
    }

    /// What is known of a pid that wants to subscribe, if that is enough.
    pub fn admit(&self, pid: &Upid) -> Result<Option<Proof>, Dropped> {
        match self.proofs.borrow().get(pid) {
            Some((proof, _)) => Ok(Some(proof.clone())),
            // It will ask again.
            None if self.exchanges.borrow().values().any(|exchange| exchange.subject == *pid) => {
                Err(Dropped::Unexpected("its sender is still authenticating"))
            }
            None if self.settings.is_required => {
                Err(Dropped::Fatal(format!("Framework at {pid} is not authenticated")))
            }
            None => Ok(None),
        }
    }

    pub fn forget(&self, pid: &Upid) {
        self.proofs.borrow_mut().swap_remove(pid);
    }

    /// An earlier proof stands meanwhile, and after a failure: or anyone could take it away.
    pub async fn begin(self: &Rc<Self>, message: &Message) -> Result<(), Dropped> {
        let subject: Upid = message.read::<v0::AuthenticateMessage>().await?.pid.parse()?;
        if subject.address.ip() != message.from.address.ip() {
            return Err(Dropped::WrongSender);
        }
        let mut exchanges = self.exchanges.borrow_mut();
        exchanges.retain(|_, earlier| earlier.subject != subject || earlier.source != message.source);
        if exchanges.len() >= MAX_LINES {
            return Err(Dropped::Crowded);
        }
        self.serial.update(|serial| serial + 1);
        let name = format!("crammd5-authenticator-session({})", self.serial.get());
        let client = self.post.peer(&name, &message.from)?;
        client.send_if_room(v0::AuthenticationMechanismsMessage { mechanisms: vec![MECHANISM.to_owned()] });
        let (this, watched) = (self.clone(), client.clone());
        let _timeout = process::spawn(async move {
            let _ = time::within(this.settings.timeout, watched.exited()).await;
            this.exchanges.borrow_mut().swap_remove(&watched.from.name);
        });
        exchanges.insert(name, Exchange { client, source: message.source, subject, challenge: None, _timeout });
        Ok(())
    }

    pub async fn proceed(self: &Rc<Self>, message: &Message) -> Result<(), Dropped> {
        match message.kind.as_str() {
            v0::AuthenticationStartMessage::NAME => {
                let start = message.read().await?;
                self.challenge(self.resume(message)?, &start)
            }
            v0::AuthenticationStepMessage::NAME => {
                let step = message.read().await?;
                self.judge(&self.resume(message)?, &step)
            }
            _ => Err(Dropped::Unknown),
        }
    }

    /// Takes the exchange out, so that it is over unless it is put back.
    fn resume(&self, message: &Message) -> Result<Exchange, Dropped> {
        let mut exchanges = self.exchanges.borrow_mut();
        let is_own = |exchange: &Exchange| exchange.client.to == message.from && exchange.source == message.source;
        let own = exchanges.get(&message.to).is_some_and(is_own).then(|| exchanges.swap_remove(&message.to));
        own.flatten().ok_or(Dropped::WrongSender)
    }

    fn challenge(&self, mut exchange: Exchange, start: &v0::AuthenticationStartMessage) -> Result<(), Dropped> {
        if exchange.challenge.is_some() {
            return Err(exchange.abort("Unexpected authentication 'start' received"));
        }
        if !start.mechanism.eq_ignore_ascii_case(MECHANISM) {
            return Err(exchange.abort("The only mechanism is CRAM-MD5"));
        }
        let challenge = cram_md5::challenge(self.post.address().ip());
        let challenge = challenge.ok_or_else(|| exchange.abort("The master has no random numbers"))?;
        exchange.client.send_if_room(v0::AuthenticationStepMessage { data: challenge.clone().into() });
        exchange.challenge = Some(challenge);
        self.exchanges.borrow_mut().insert(exchange.client.from.name.clone(), exchange);
        Ok(())
    }

    fn judge(self: &Rc<Self>, exchange: &Exchange, step: &v0::AuthenticationStepMessage) -> Result<(), Dropped> {
        let Exchange { client, source, subject, challenge, .. } = exchange;
        let challenge =
            challenge.as_ref().ok_or_else(|| exchange.abort("Unexpected authentication 'step' received"))?;
        let Some(principal) = cram_md5::verify(challenge, &step.data, &self.settings.secrets) else {
            tracing::warn!("{subject} has failed to authenticate");
            client.send_if_room(v0::AuthenticationFailedMessage {});
            return Ok(());
        };
        if self.proofs.borrow().len() >= MAX_LINES && !self.proofs.borrow().contains_key(subject) {
            return Err(Dropped::Crowded);
        }
        let (this, watched) = (self.clone(), self.post.peer(MASTER, subject)?);
        let watcher = process::spawn(async move {
            watched.exited().await;
            this.forget(&watched.to);
        });
        tracing::info!("{subject} has authenticated as {principal:?}");
        self.proofs.borrow_mut().insert(subject.clone(), (Proof { principal, source: *source }, watcher));
        client.send_if_room(v0::AuthenticationCompletedMessage {});
        Ok(())
    }
}

impl Exchange {
    fn abort(&self, error: &'static str) -> Dropped {
        self.client.send_if_room(v0::AuthenticationErrorMessage { error: Some(error.to_owned()) });
        Dropped::Unexpected(error)
    }
}
