//! An agent's streams: sessions, their input, and logs.

use std::convert::Infallible;
use std::io;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use protocol::wire::recordio;
use reqwest::{Body, StatusCode, header};
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::over_http::{ENCODING, OPERATOR, OverHttp, QUERY_TIMEOUT, accepted, send, unreachable};
use super::v1::agent::call::{self, attach_container_input::Type as Part};
use super::v1::agent::{Call, ProcessIo};
use super::{Error, v1};
use crate::api::logs::{CURSOR_HEADER, END_HEADER, GAP_HEADER, Piece};

impl OverHttp {
    /// Launches a session, which lasts no longer than the stream of its output.
    pub async fn open_session(
        &self,
        agent: &str,
        session: call::LaunchNestedContainerSession,
    ) -> Result<impl Stream<Item = Result<ProcessIo, Error>> + use<>, Error> {
        let (agent, r#type) = (self.agent(agent)?, Some(call::Type::LaunchNestedContainerSession.into()));
        let call = Call { r#type, launch_nested_container_session: Some(session), ..Call::default() };
        let response = send(&agent, self.post(&agent, OPERATOR, &call)).await?;
        if response.status() == StatusCode::ACCEPTED {
            return Err(Error::Rejected { status: 202, message: "a container with this id exists already".into() });
        }
        let records =
            FramedRead::new(StreamReader::new(response.bytes_stream().map_err(io::Error::other)), recordio::Decoder);
        Ok(records.map(move |record| {
            let record = record.map_err(|error| unreachable(&agent, &error))?;
            ENCODING.decode(&record).map_err(|error| unreachable(&agent, &error))
        }))
    }

    /// Resolves when all of `input` is delivered, or the container has ended.
    pub async fn feed(
        &self,
        agent: &str,
        container: v1::ContainerId,
        input: impl Stream<Item = ProcessIo> + Send + 'static,
    ) -> Result<(), Error> {
        let frame = |part: Part, container_id, process_io| {
            let attach_container_input =
                Some(call::AttachContainerInput { r#type: Some(part.into()), container_id, process_io });
            let call = Call {
                r#type: Some(call::Type::AttachContainerInput.into()),
                attach_container_input,
                ..Call::default()
            };
            Ok::<_, Infallible>(recordio::frame(&ENCODING.encode(&call)))
        };
        let first = stream::iter([frame(Part::ContainerId, Some(container), None)]);
        let body = Body::wrap_stream(first.chain(input.map(move |record| frame(Part::ProcessIo, None, Some(record)))));
        let mut url = self.agent(agent)?;
        url.set_path(OPERATOR);
        let request = self.http.post(url.clone()).header(header::CONTENT_TYPE, recordio::MEDIA_TYPE);
        let request = request.header(recordio::CONTENT_TYPE_HEADER, ENCODING.media_type()).body(body);
        accepted(request.send().await.map_err(|error| unreachable(&url, &error))?).await.map(drop)
    }

    /// The next piece of the log at `path` in the agent's files API.
    pub async fn read_log(&self, agent: &str, path: &str, cursor: Option<&str>) -> Result<Piece, Error> {
        let mut url = self.agent(agent)?;
        url.set_path("/mesolith/log");
        url.query_pairs_mut().append_pair("path", path).extend_pairs(cursor.map(|cursor| ("cursor", cursor)));
        let response = send(&url, self.http.get(url.clone()).timeout(QUERY_TIMEOUT)).await?;
        let headers = response.headers();
        Ok(Piece {
            cursor: headers.get(CURSOR_HEADER).and_then(|cursor| cursor.to_str().ok()).unwrap_or_default().to_owned(),
            is_at_end: headers.contains_key(END_HEADER),
            follows_gap: headers.contains_key(GAP_HEADER),
            data: response.bytes().await.map_err(|error| unreachable(&url, &error))?.into(),
        })
    }
}
