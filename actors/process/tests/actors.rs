//! The runtime's promises, on virtual time.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, stream};
use mesolith_process::link::{self, LinkEvent, transport};
use mesolith_process::observer::Observer;
use mesolith_process::store::{Batch, Journal, MemoryStore, Store, StoreError};
use mesolith_process::testing::{advance, drop_message, next_message, on_node, settle};
use mesolith_process::time::{self, Instant};
use mesolith_process::trace::{Outcome, Span};
use mesolith_process::{Context, Discarded, Handle, Later, Node, Pid, Timer, detach, message, runtime};
use tokio::io::AsyncWriteExt;

const SECOND: Duration = Duration::from_secs(1);

struct Log {
    cx: Context<Self>,
    seen: Vec<u32>,
    timer: Option<Timer>,
}

struct Push(u32);
struct Read;
struct PushAfter(Duration, u32);
struct Cancel;
struct FailSlowly;
message!(Push);
message!(Read => Vec<u32>);
message!(PushAfter);
message!(Cancel);
message!(FailSlowly => Result<(), Discarded>);

impl Handle<Push> for Log {
    fn handle(&mut self, Push(number): Push) {
        self.seen.push(number);
    }
}

impl Handle<Read> for Log {
    fn handle(&mut self, _: Read) -> Vec<u32> {
        self.seen.clone()
    }
}

impl Handle<PushAfter> for Log {
    fn handle(&mut self, PushAfter(delay, number): PushAfter) {
        self.timer = Some(self.cx.after(delay, Push(number)));
    }
}

impl Handle<Cancel> for Log {
    fn handle(&mut self, _: Cancel) {
        self.timer = None;
    }
}

impl Handle<FailSlowly> for Log {
    fn handle(&mut self, _: FailSlowly) -> Later<Result<(), Discarded>> {
        let pid = self.cx.pid().clone();
        Later::new(async move {
            time::sleep(SECOND).await;
            pid.tell(Push(1));
            Err(Discarded)
        })
    }
}

fn log(node: &Node) -> Pid<Log> {
    node.spawn("log", |cx| Log { cx, seen: Vec::new(), timer: None })
}

#[test]
fn tells_and_abandoned_asks_are_handled_in_order() {
    on_node(async |node| {
        let log = log(&node);
        for number in 0..1000 {
            if number % 2 == 0 { log.tell(Push(number)) } else { drop(log.ask(Push(number))) }
        }
        assert_eq!(log.ask(Read).await, Ok((0..1000).collect()));
    });
}

#[test]
fn a_timer_fires_on_time_and_settling_does_not_move_the_clock() {
    on_node(async |node| {
        let (log, start) = (log(&node), Instant::now());
        log.tell(PushAfter(SECOND, 7));
        settle().await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        next_message(&node, |_: &Push| true).await;
        assert_eq!(start.elapsed(), SECOND);
        log.tell(PushAfter(Duration::MAX, 8));
        advance(SECOND).await;
        assert_eq!(log.ask(Read).await, Ok(vec![7]));
    });
}

#[test]
fn a_timer_dropped_after_it_fired_is_not_handled() {
    on_node(async |node| {
        let log = node.spawn("log", |cx: Context<Log>| {
            let timer = cx.after(Duration::ZERO, Push(1));
            // The timer's task runs first, but its message queues behind this one.
            cx.pid().tell(Cancel);
            Log { cx, seen: Vec::new(), timer: Some(timer) }
        });
        advance(SECOND).await;
        assert_eq!(log.ask(Read).await, Ok(vec![]));
    });
}

#[test]
fn a_chosen_message_can_be_dropped() {
    on_node(async |node| {
        let log = log(&node);
        let dropped = drop_message(&node, |Push(number)| *number == 2);
        log.tell(Push(1));
        assert_eq!(log.ask(Push(2)).await, Err(Discarded));
        dropped.await;
        log.tell(Push(2));
        assert_eq!(log.ask(Read).await, Ok(vec![1, 2]));
    });
}

#[derive(Default)]
struct Spans(RefCell<Vec<Span>>);

impl Observer for Spans {
    fn closed(&self, _: &Node, span: &Span) {
        self.0.borrow_mut().push(span.clone());
    }
}

#[test]
fn the_trace_follows_a_late_reply() {
    on_node(async |node| {
        let spans = Rc::new(Spans::default());
        node.observe(spans.clone());
        assert_eq!(log(&node).ask(FailSlowly).await, Ok(Err(Discarded)));
        settle().await;
        let [slow, push] = spans.0.take().try_into().unwrap();
        assert_eq!((slow.name, slow.elapsed), ("FailSlowly", SECOND));
        assert_eq!(slow.outcome, Outcome::Failed("discarded future".into()));
        assert_eq!((push.parent, push.context.trace), (Some(slow.context.span), slow.context.trace));
    });
}

#[test]
fn a_crash_ends_actors_and_their_pending_replies() {
    on_node(async |node| {
        let (log, world) = runtime::boot(move || log(&node)).await;
        let pending = log.ask(FailSlowly);
        settle().await;
        drop(world);
        assert_eq!(pending.await, Err(Discarded));
        assert_eq!(log.ask(Read).await, Err(Discarded));
    });
}

#[test]
fn links_share_a_connection_and_report_an_exit_after_the_last_message() {
    on_node(async |node| {
        let (dialling, accepting) = tokio::io::duplex(64);
        let ((first, first_far), (second, second_far)) = (link::pair::<u32, u32>(), link::pair());
        detach(transport::dial(dialling, stream::iter([first_far, second_far])).map(Result::unwrap));
        let mut attached = Vec::new();
        let log = node.spawn("log", |cx: Context<Log>| {
            let accepter = cx.clone();
            let welcome = move |link: link::Link<u32, u32>| {
                let guard = accepter.attach(link.inbox, |event| match event {
                    LinkEvent::Message(number) => Push(number),
                    LinkEvent::Exited => Push(0),
                });
                attached.push((guard, link.outbox));
            };
            detach(transport::accept(accepting, welcome).map(Result::unwrap));
            Log { cx, seen: Vec::new(), timer: None }
        });
        (1..=3).for_each(|number| first.outbox.send(number));
        drop(first);
        settle().await;
        second.outbox.send(9);
        settle().await;
        assert_eq!(log.ask(Read).await, Ok(vec![1, 2, 3, 0, 9]));
    });
}

#[test]
fn an_oversized_or_garbled_frame_ends_the_connection() {
    for bytes in [&[0xff, 0xff, 0xff, 0xff][..], &[0, 0, 0, 2, 0xc1, 0xc1]] {
        on_node(async |_| {
            let (mut peer, accepting) = tokio::io::duplex(64);
            peer.write_all(bytes).await.unwrap();
            assert!(transport::accept::<u32, u32>(accepting, drop).await.is_err());
        });
    }
}

/// Takes a second for each commit, and fails the first.
#[derive(Default)]
struct SlowDisk {
    kept: MemoryStore,
    commits: Cell<u32>,
}

impl Store for SlowDisk {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        let (kept, first) = (self.kept.clone(), self.commits.replace(self.commits.get() + 1) == 0);
        time::sleep(SECOND)
            .map(move |()| (!first).then(|| kept.apply(&batch)).ok_or_else(|| "disk full".into()))
            .boxed_local()
    }
}

#[test]
fn the_journal_groups_writes_and_outlasts_a_failed_commit() {
    on_node(async |_| {
        let disk = Rc::new(SlowDisk::default());
        let journal = Journal::new(disk.clone());
        journal.put("gone".into(), &0);
        settle().await;
        (0..100).for_each(|number| journal.put(number.to_string(), &number));
        journal.delete("gone".into());
        journal.synced().await;
        assert_eq!((disk.kept.records().len(), disk.commits.get()), (100, 3));
    });
}
