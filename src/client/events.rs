//! The operator API's stream of events.

use std::io;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use process::time;
use protocol::duration;
use protocol::v1::master::{Call, Event, call};
use protocol::wire::recordio;
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::Error;
use super::masters::ELECTION;
use super::over_http::{ENCODING, OPERATOR, OverHttp, unreachable};

/// The master counts as gone after this many heartbeats have not come.
const MISSED_HEARTBEATS: u32 = 5;

impl OverHttp {
    /// Starts with SUBSCRIBED. A master that falls silent, or is replaced, ends it.
    pub async fn events(&self) -> Result<BoxStream<'static, Result<Event, Error>>, Error> {
        let call = Call { r#type: Some(call::Type::Subscribe.into()), ..Call::default() };
        let (master, response) = self.masters.send(ELECTION, |master| self.post(master, OPERATOR, &call)).await?;
        let bytes = StreamReader::new(response.bytes_stream().map_err(io::Error::other));
        let events =
            FramedRead::new(bytes, recordio::Decoder).take_until(self.masters.replaced(&master)).map(move |record| {
                let record = record.map_err(|_| Error::Disconnected)?;
                ENCODING.decode::<Event>(&record).map_err(|error| unreachable(&master, &error))
            });
        let watched = stream::try_unfold((events.boxed(), time::FOREVER), |(mut events, patience)| async move {
            let event = time::within(patience, events.try_next()).await.map_err(|_| Error::Disconnected)??;
            let interval = event.as_ref().and_then(|event| event.subscribed.as_ref()?.heartbeat_interval_seconds);
            let announced = interval.and_then(duration::from_seconds).map(|it| it.saturating_mul(MISSED_HEARTBEATS));
            Ok(event.map(|event| (event, (events, announced.unwrap_or(patience)))))
        });
        Ok(watched.boxed())
    }
}
