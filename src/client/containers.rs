//! Sessions in containers: their output and their input.

use std::convert::Infallible;

use futures::{Stream, StreamExt, stream};
use protocol::wire::recordio;
use reqwest::{Body, StatusCode, header};

use super::over_http::{ENCODING, OPERATOR, OverHttp};
use super::requests::{accepted, located, records, send, unreachable};
use super::v1::agent::call::{self, attach_container_input::Type as Part};
use super::v1::agent::{Call, ProcessIo};
use super::{Error, v1};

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
        Ok(records(response).map(move |record| {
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
        let url = located(&self.agent(agent)?, OPERATOR, &[]);
        let request = self.http.post(url.clone()).header(header::CONTENT_TYPE, recordio::MEDIA_TYPE);
        let request = request.header(recordio::CONTENT_TYPE_HEADER, ENCODING.media_type()).body(body);
        accepted(request.send().await.map_err(|error| unreachable(&url, &error))?).await.map(drop)
    }
}
