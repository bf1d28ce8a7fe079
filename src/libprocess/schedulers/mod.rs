//! The master, as scheduler drivers see it.

mod authenticator;
mod cram_md5;
mod events;
mod requests;
mod session;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use process::{Map, detach};
use protocol::v0;
use tokio::sync::mpsc;

pub use self::authenticator::Authentication;
use self::authenticator::Authenticator;
use self::requests::Request;
use self::session::{Letter, Session};
use super::message::{Dropped, Message, Named};
use super::pid::{MASTER, Upid};
use super::port::{Port, Processes};
use super::post::{MAX_LINES, Post};
use crate::api::MasterApi;
use crate::security::{Gate, tls};

/// Once so many of a scheduler's requests wait, its connection is not read.
const BACKLOG: usize = 1024;

struct Schedulers {
    api: MasterApi,
    post: Rc<Post>,
    authenticator: Rc<Authenticator>,
    /// Of each pid that is subscribed, or has requests waiting.
    sessions: RefCell<Map<Upid, mpsc::Sender<Letter>>>,
}

impl Port {
    pub fn of_master(api: MasterApi, gate: Rc<Gate>, address: SocketAddr) -> Self {
        let (is_required, timeout, requires_ip_match) =
            (gate.requires_v0_frameworks, gate.v0_timeout, gate.requires_ip_match);
        let secrets = Box::new(move |principal: &str| gate.credentials().secret_of(principal).map(<[u8]>::to_vec));
        let port = Self::of_master_over(
            Post::new(address, tls::connect),
            api,
            Authentication { is_required, secrets, timeout },
        );
        Self { requires_ip_match, ..port }
    }

    pub fn of_master_over(post: Post, api: MasterApi, authentication: Authentication) -> Self {
        let post = Rc::new(post);
        let authenticator = Authenticator::new(authentication, post.clone());
        let processes = Rc::new(Schedulers { api, post, authenticator, sessions: RefCell::default() });
        Self { processes, requires_ip_match: false }
    }
}

impl Processes for Schedulers {
    fn has(&self, name: &str) -> bool {
        name == MASTER || self.authenticator.has(name)
    }

    fn take(self: Rc<Self>, message: Message) -> LocalBoxFuture<'static, Result<(), Dropped>> {
        async move {
            if !self.api.leadership.is_leading() {
                return Err(Dropped::Unexpected("this master does not lead"));
            }
            if message.to != MASTER {
                return self.authenticator.proceed(&message).await;
            }
            if message.kind == v0::AuthenticateMessage::NAME {
                self.api.count("messages_authenticate");
                return self.authenticator.begin(&message).await;
            }
            let request = Request::read(&message).await?;
            let letter = Letter { request, source: message.source, allowance: message.allowance.into_inner() };
            let session = self.session_of(message.from)?;
            session.send(letter).await.map_err(|_| Dropped::Unexpected("its sender has exited"))
        }
        .boxed_local()
    }

    fn count_dropped(&self) {
        self.api.count("dropped_messages");
    }
}

impl Schedulers {
    fn session_of(self: &Rc<Self>, pid: Upid) -> Result<mpsc::Sender<Letter>, Dropped> {
        let mut sessions = self.sessions.borrow_mut();
        if let Some(session) = sessions.get(&pid) {
            return Ok(session.clone());
        }
        if sessions.len() >= MAX_LINES {
            return Err(Dropped::Crowded);
        }
        let ((session, letters), this) = (mpsc::channel(BACKLOG), self.clone());
        sessions.insert(pid.clone(), session.clone());
        detach(async move {
            Session::new(&this, &pid).run(letters).await;
            this.sessions.borrow_mut().swap_remove(&pid);
        });
        Ok(session)
    }
}
