//! What actors send to each other, and how they answer.

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::trace::Tags;

/// Something that an actor can be told or asked. Most are declared with [`message!`](crate::message!).
pub trait Message: Send + 'static {
    type Reply: Send + 'static;

    /// What traces call this message.
    fn name(&self) -> &'static str;

    /// The ids of what it concerns. They are all that a trace keeps of its contents.
    fn tags(&self) -> Tags {
        Tags::default()
    }

    /// Why `reply` is a failure, if it is one.
    fn failure(_reply: &Self::Reply) -> Option<String> {
        None
    }
}

/// Declares a [`Message`]: `message!(Type => Reply, about |it| tags)`. The reply and the tags are optional.
#[macro_export]
macro_rules! message {
    ($type:ty => Result<$ok:ty, $error:ty> $(, about |$it:ident| $tags:expr)?) => {
        impl $crate::Message for $type {
            type Reply = Result<$ok, $error>;
            fn name(&self) -> &'static str { stringify!($type) }
            $(fn tags(&self) -> $crate::trace::Tags { let $it = self; $tags })?
            fn failure(reply: &Self::Reply) -> Option<String> {
                reply.as_ref().err().map(ToString::to_string)
            }
        }
    };
    ($type:ty => $reply:ty $(, about |$it:ident| $tags:expr)?) => {
        impl $crate::Message for $type {
            type Reply = $reply;
            fn name(&self) -> &'static str { stringify!($type) }
            $(fn tags(&self) -> $crate::trace::Tags { let $it = self; $tags })?
        }
    };
    ($type:ty $(, about |$it:ident| $tags:expr)?) => {
        $crate::message!($type => () $(, about |$it| $tags)?);
    };
}

/// Implemented by an actor for each message that it takes.
pub trait Handle<M: Message>: Unpin + 'static {
    /// Returns the reply itself, or a [`Later`] that will produce it.
    fn handle(&mut self, message: M) -> impl Answer<M::Reply>;
}

/// A reply that is not ready yet. Its future runs as a task of its own, so the mailbox moves on meanwhile.
pub struct Later<T>(LocalBoxFuture<'static, Option<T>>);

impl<T: 'static> Later<T> {
    pub fn new(reply: impl Future<Output = T> + 'static) -> Self {
        Self(reply.map(Some).boxed_local())
    }

    /// Like [`Later::new`], but `None` drops the reply, which the asker sees as [`Discarded`](crate::Discarded).
    pub fn or_discard(reply: impl Future<Output = Option<T>> + 'static) -> Self {
        Self(reply.boxed_local())
    }
}

/// What a handler may return for a reply of type `T`.
pub trait Answer<T> {
    #[doc(hidden)]
    fn resolve(self) -> Resolution<T>;
}

#[doc(hidden)]
pub enum Resolution<T> {
    Now(T),
    Later(LocalBoxFuture<'static, Option<T>>),
}

impl<T> Answer<T> for T {
    fn resolve(self) -> Resolution<T> {
        Resolution::Now(self)
    }
}

impl<T> Answer<T> for Later<T> {
    fn resolve(self) -> Resolution<T> {
        Resolution::Later(self.0)
    }
}
