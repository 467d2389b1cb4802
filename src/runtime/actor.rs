//! The one actix actor, which hosts each kind of role and reports its failures.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use actix::dev::channel::{AddressReceiver, channel};
use actix::{Actor, Addr, ArbiterHandle, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use tokio::sync::mpsc::UnboundedSender;

use crate::Result;
use crate::error::guard;
use crate::metrics::Activity;

/// What an actor does. Its first error or panic ends the job.
pub(super) trait Role: Send + Unpin + Sized + 'static {
    type Mail: Send + 'static;

    /// Whether mail can come without pause. If so, the role lets others on its thread run between
    /// two messages, which actix alone would not.
    const IS_BUSY: bool = false;

    /// What to call it if it panics.
    fn name(&self) -> String;

    /// Where to note how busy it is, if anywhere.
    fn activity(&self) -> Option<Arc<Activity>> {
        None
    }

    fn handle(&mut self, mail: Self::Mail, timer: &mut Timer<Self::Mail>) -> Result<()>;
}

/// A role's one timer.
pub(super) struct Timer<M>(Option<(Duration, M)>);

impl<M> Timer<M> {
    /// Has `mail` delivered after `delay`, in place of whatever was set before.
    pub fn set(&mut self, delay: Duration, mail: M) {
        self.0 = Some((delay, mail));
    }
}

/// Where the job's result goes, and how the runner learns that every actor is gone.
#[derive(Clone)]
pub(super) struct Supervisor {
    pub results: UnboundedSender<Result<()>>,
    pub _alive: Sender<()>,
}

struct Host<R: Role> {
    /// `None` once it has failed.
    role: Option<R>,
    name: String,
    activity: Option<Arc<Activity>>,
    timer: Option<SpawnHandle>,
    supervisor: Supervisor,
}

impl<R: Role> Actor for Host<R> {
    type Context = Context<Self>;
}

impl<R: Role> Drop for Host<R> {
    fn drop(&mut self) {
        // Nobody listens once the job is over. Until then, no actor has a reason to go.
        let stopped = crate::Error::Failed(format!("`{}` stopped unexpectedly", self.name));
        self.supervisor.results.send(Err(stopped)).ok();
    }
}

struct Envelope<M>(M);

impl<M> actix::Message for Envelope<M> {
    type Result = ();
}

impl<R: Role> Handler<Envelope<R::Mail>> for Host<R> {
    type Result = ();

    fn handle(&mut self, Envelope(mail): Envelope<R::Mail>, context: &mut Context<Self>) {
        let Some(role) = &mut self.role else { return };
        let mut timer = Timer(None);
        let handle = || guard(&self.name, || role.handle(mail, &mut timer));
        let handled = match &self.activity {
            Some(activity) => activity.time(handle),
            None => handle(),
        };
        if let Err(error) = handled {
            self.supervisor.results.send(Err(error)).ok();
            self.role = None;
        }
        if let Some((delay, mail)) = timer.0
            && let Some(old) = self
                .timer
                .replace(context.notify_later(Envelope(mail), delay))
        {
            context.cancel_future(old);
        }
        if R::IS_BUSY {
            context.wait(tokio::task::yield_now().into_actor(self));
        }
    }
}

/// The address of a role. Mailboxes are unbounded: the throttle is what bounds memory.
pub(super) struct Post<R: Role>(Addr<Host<R>>);

impl<R: Role> Clone for Post<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Role> Post<R> {
    pub fn send(&self, mail: R::Mail) {
        self.0.do_send(Envelope(mail));
    }
}

/// The receiving end of a [`Post`]. Actors that write to each other get their addresses first.
pub(super) struct Mailbox<R: Role>(AddressReceiver<Host<R>>);

pub(super) fn mailbox<R: Role>() -> (Post<R>, Mailbox<R>) {
    let (sender, receiver) = channel(0);
    (Post(Addr::new(sender)), Mailbox(receiver))
}

impl<R: Role> Mailbox<R> {
    /// Runs `role` on `thread`.
    pub fn start(self, role: R, thread: &ArbiterHandle, supervisor: &Supervisor) {
        let host = Host {
            name: role.name(),
            activity: role.activity(),
            role: Some(role),
            timer: None,
            supervisor: supervisor.clone(),
        };
        thread.spawn_fn(move || drop(Context::with_receiver(self.0).run(host)));
    }
}
