//! The operator API's stream of events.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use process::time;
use protocol::v1::master::{Call, Event, call};

use super::over_http::{OPERATOR, OverHttp};
use super::{Error, patience_for};

impl OverHttp {
    /// Starts with SUBSCRIBED. A master that falls silent, or is replaced, ends it.
    pub async fn events(&self) -> Result<BoxStream<'static, Result<Event, Error>>, Error> {
        let call = Call { r#type: Some(call::Type::Subscribe.into()), ..Call::default() };
        let (_, events) = self.open_stream::<Event>(OPERATOR, call).await?;
        let watched = stream::try_unfold((events, time::FOREVER), |(mut events, patience)| async move {
            let event = time::within(patience, events.try_next()).await.map_err(|_| Error::Disconnected)??;
            let subscribed = event.as_ref().and_then(|event| event.subscribed.as_ref());
            let patience = subscribed.map_or(patience, |it| patience_for(it.heartbeat_interval_seconds));
            Ok(event.map(|event| (event, (events, patience))))
        });
        Ok(watched.boxed())
    }
}
