//! Sessions, and attaching to the input and output of containers.

use std::io;
use std::pin::pin;
use std::time::Duration;

use containerizer::Containerizer;
use containerizer::host::{AttachError, Input, InputSink, Output};
use containerizer::messages::{AttachInput, AttachOutput, Destroy};
use futures::channel::oneshot;
use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use process::{Discarded, Pid, detach, time};
use protocol::ContainerId;
use protocol::authorization::{Action, Caller};
use protocol::v1::agent::call::{self, attach_container_input::Type as Part};
use protocol::v1::agent::process_io::{self, Control, Data, control, data};
use protocol::v1::agent::{Call, ProcessIo};

use super::containers::unknown;
use super::{AgentApi, ApiError, Handled, required};

/// So that no proxy takes a quiet stream for a dead one.
const HEARTBEAT: Duration = Duration::from_secs(30);

/// It ends with an error if it is cut short.
pub type ProcessOutput = LocalBoxStream<'static, io::Result<ProcessIo>>;

/// Destroys a session's container when its client has gone.
struct Session(Pid<Containerizer>, ContainerId);

impl Drop for Session {
    fn drop(&mut self) {
        self.0.tell(Destroy(self.1.clone()));
    }
}

impl AgentApi {
    pub(super) async fn open_session(
        &self,
        caller: &Caller,
        launch: call::LaunchContainer,
    ) -> Result<Handled, ApiError> {
        let id = self.admit(caller, &launch.container_id, Action::AttachOutput).await?;
        let (api, caller, (deliver, opened)) = (self.clone(), caller.clone(), oneshot::channel());
        let open = async move {
            let Handled::Done = api.launch(&caller, launch, true).await? else { return Ok(Handled::Already) };
            let session = Session(api.actors.containerizer.clone(), id.clone());
            Ok(Handled::Output(api.output_of(id).await?.inspect(move |_| _ = &session).boxed_local()))
        };
        // It goes on if the client leaves during the launch, or nothing would destroy the container.
        detach(async move { drop(deliver.send(open.await)) });
        opened.await.map_err(|_| Discarded)?
    }

    pub(super) async fn output_of(&self, id: ContainerId) -> Result<ProcessOutput, ApiError> {
        let outputs = self.actors.containerizer.ask(AttachOutput(id.clone())).await?;
        let records = stream::unfold(outputs.map_err(|error| explain(error, &id))?, async |mut outputs| {
            let record = match time::within(HEARTBEAT, outputs.next()).await {
                Ok(output) => output?.map(record_of),
                Err(_) => Ok(heartbeat()),
            };
            Some((record, outputs))
        });
        Ok(records.boxed_local())
    }

    /// `first` names the container. Resolves when `rest` has ended and is delivered, or the container has ended.
    pub async fn attach_input(
        &self,
        caller: &Caller,
        first: Call,
        rest: impl Stream<Item = Result<Call, ApiError>>,
    ) -> Result<(), ApiError> {
        let id = required(part_of(first, Part::ContainerId)?.container_id, "attach_container_input.container_id")?;
        let id = self.admit(caller, &id, Action::AttachInput).await?;
        let sink = self.actors.containerizer.ask(AttachInput(id.clone())).await?;
        let mut sink = sink.map_err(|error| explain(error, &id))?;
        let outcome = feed(&mut *sink, rest).await;
        sink.finish().await;
        outcome
    }
}

async fn feed(sink: &mut dyn InputSink, calls: impl Stream<Item = Result<Call, ApiError>>) -> Result<(), ApiError> {
    let mut calls = pin!(calls);
    loop {
        let call = tokio::select! {
            biased;
            () = sink.closed() => None,
            call = calls.try_next() => call?,
        };
        let Some(call) = call else { return Ok(()) };
        let record = required(part_of(call, Part::ProcessIo)?.process_io, "attach_container_input.process_io")?;
        if let Some(input) = input_of(record)?
            && sink.send(input).await.is_err()
        {
            return Ok(());
        }
    }
}

fn part_of(call: Call, expected: Part) -> Result<call::AttachContainerInput, ApiError> {
    let is_input = call.r#type() == call::Type::AttachContainerInput;
    let part = required(call.attach_container_input.filter(|_| is_input), "attach_container_input")?;
    if part.r#type() != expected {
        return Err(ApiError::invalid(format!("'attach_container_input.type' must be {}", expected.as_str_name())));
    }
    Ok(part)
}

/// `None` for a heartbeat.
fn input_of(record: ProcessIo) -> Result<Option<Input>, ApiError> {
    match record.r#type() {
        process_io::Type::Unknown => Err(ApiError::Missing("process_io.type")),
        process_io::Type::Data => {
            let data = required(record.data, "process_io.data")?;
            if data.r#type() != data::Type::Stdin {
                return Err(ApiError::invalid("'process_io.data.type' must be STDIN"));
            }
            let bytes = required(data.data, "process_io.data.data")?;
            Ok(Some(if bytes.is_empty() { Input::End } else { Input::Data(bytes) }))
        }
        process_io::Type::Control => {
            let control = required(record.control, "process_io.control")?;
            match control.r#type() {
                control::Type::Unknown => Err(ApiError::Missing("process_io.control.type")),
                control::Type::Heartbeat => required(control.heartbeat, "process_io.control.heartbeat").map(|_| None),
                control::Type::TtyInfo => {
                    let sized = control.tty_info.filter(|terminal| terminal.window_size.is_some());
                    Ok(Some(Input::Resize((&required(sized, "process_io.control.tty_info.window_size")?).into())))
                }
            }
        }
    }
}

fn record_of(output: Output) -> ProcessIo {
    let (kind, bytes) = match output {
        Output::Stdout(bytes) => (data::Type::Stdout, bytes),
        Output::Stderr(bytes) => (data::Type::Stderr, bytes),
    };
    let data = Some(Data { r#type: Some(kind.into()), data: Some(bytes) });
    ProcessIo { r#type: Some(process_io::Type::Data.into()), data, control: None }
}

fn heartbeat() -> ProcessIo {
    let heartbeat = Some(control::Heartbeat { interval: Some(HEARTBEAT.into()) });
    let control = Some(Control { r#type: Some(control::Type::Heartbeat.into()), heartbeat, tty_info: None });
    ProcessIo { r#type: Some(process_io::Type::Control.into()), control, data: None }
}

fn explain(error: AttachError, id: &ContainerId) -> ApiError {
    match error {
        AttachError::NotRunning => unknown(id),
        AttachError::Busy => ApiError::Conflict(error.into()),
        AttachError::NotAttachable | AttachError::Io(_) => ApiError::Io(io::Error::other(error)),
    }
}
