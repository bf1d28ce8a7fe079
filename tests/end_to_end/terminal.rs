//! Sessions, terminals and `mesolith exec`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::{Command, Output, Stdio};

use futures::{StreamExt, stream};
use mesolith::client::v1::{self, agent::ProcessIo};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use nix::sys::termios::tcgetattr;
use protocol::wire::{Encoding, recordio, to_json_value};
use serde_json::{Value, json};
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use crate::containers::{Scene, call};
use crate::rig::{Cluster, Process, dies, mesolith, signal, until};

fn exec(scene: &Scene, flags: &[&str], line: &str) -> Command {
    let mut command = mesolith();
    command.arg("exec").args(flags).args(["--master", &scene.cluster.master.address, "t", "--", "sh", "-c", line]);
    command
}

async fn with_terminal(line: &str) -> Scene {
    let tty_info = Some(v1::TtyInfo { window_size: Some(v1::tty_info::WindowSize { rows: 11, columns: 22 }) });
    let container =
        v1::ContainerInfo { r#type: v1::container_info::Type::Mesos.into(), tty_info, ..Default::default() };
    Scene::with(Cluster::start(), line, |task| task.container = Some(container.into())).await
}

impl Scene {
    async fn attach_output(&self) -> reqwest::Response {
        let body = call("ATTACH_CONTAINER_OUTPUT", json!({"container_id": self.parent})).to_string();
        let request =
            self.request().header("Content-Type", "application/json").header("Accept", "application/recordio");
        let response = request.header("Message-Accept", "application/x-protobuf").body(body).send().await.unwrap();
        assert_eq!(response.headers()["Message-Content-Type"], "application/x-protobuf");
        response
    }

    /// Resolves to the status. The request never ends unless `is_finite`.
    fn attach_input(&self, records: &[Value], is_finite: bool) -> impl Future<Output = u16> + use<> {
        let rest = records.iter().map(|record| json!({"type": "PROCESS_IO", "process_io": record}));
        let parts = [json!({"type": "CONTAINER_ID", "container_id": self.parent})].into_iter().chain(rest);
        let frames: Vec<_> =
            parts.map(|part| recordio::frame(call("ATTACH_CONTAINER_INPUT", part).to_string().as_bytes())).collect();
        let body = stream::iter(frames).chain(stream::pending().take(usize::from(!is_finite))).map(std::io::Result::Ok);
        let request = self.request().header("Content-Type", "application/recordio");
        let sent =
            request.header("Message-Content-Type", "application/json").body(reqwest::Body::wrap_stream(body)).send();
        async { sent.await.unwrap().status().as_u16() }
    }
}

fn typed(text: &str) -> Value {
    use v1::agent::process_io::{Data, Type, data};
    let data = Some(Data { r#type: Some(data::Type::Stdin.into()), data: Some(text.into()) });
    to_json_value(&ProcessIo { r#type: Some(Type::Data.into()), data, control: None })
}

/// All that it carries, and whether it came to a proper end.
async fn output_of(response: reqwest::Response) -> (String, bool) {
    let bytes = response.bytes_stream().map(|chunk| chunk.map_err(std::io::Error::other));
    let records: Vec<_> = FramedRead::new(StreamReader::new(bytes), recordio::Decoder).collect().await;
    let data = records
        .iter()
        .flatten()
        .filter_map(|record| Encoding::Protobuf.decode::<ProcessIo>(record).unwrap().data?.data);
    (String::from_utf8(data.flatten().collect()).unwrap(), records.iter().all(Result::is_ok))
}

#[tokio::test]
async fn a_tasks_terminal_outlives_the_agent_and_takes_one_writer() {
    let mut scene = with_terminal("stty -echo; stty size; read a; stty size; echo $a; read b; echo $b").await;
    assert_eq!(scene.text_of("stdout").await, "11 22\r\n");
    scene.restart_agent();

    let output = scene.attach_output().await;
    assert_eq!(scene.attach_input(&[json!({"type": "DATA", "data": {"type": "STDOUT"}})], true).await, 400);
    let size = json!({"window_size": {"rows": 33, "columns": 44}});
    let resize = json!({"type": "CONTROL", "control": {"type": "TTY_INFO", "tty_info": size}});
    let second = async {
        until(async || scene.text_of("stdout").await.contains("one").then_some(())).await;
        scene.attach_input(&[], true).await
    };
    tokio::select! {
        biased;
        status = scene.attach_input(&[resize, typed("one\n")], false) => panic!("the first writer got {status}"),
        status = second => assert_eq!(status, 409),
    }
    // The agent takes a moment to notice that the first writer has gone.
    until(async || (scene.attach_input(&[typed("two\n")], true).await == 200).then_some(())).await;
    assert_eq!(output_of(output).await, ("33 44\r\none\r\ntwo\r\n".to_owned(), true));
    assert_eq!(scene.framework.end().await.0, v1::TaskState::TaskFinished);
}

#[tokio::test]
async fn a_reader_that_stalls_is_cut_off_and_the_task_goes_on() {
    let mut scene = with_terminal("read go; head -c 30000000 /dev/zero").await;
    let stalled = scene.attach_output().await;
    assert_eq!(scene.attach_input(&[typed("\n")], true).await, 200);
    assert_eq!(scene.framework.end().await.0, v1::TaskState::TaskFinished);
    assert_eq!(fs::metadata(scene.sandbox.join("stdout")).unwrap().len(), 30_000_002);
    assert!(!output_of(stalled).await.1);
}

#[tokio::test]
async fn exec_has_the_tasks_surroundings_after_a_restart_and_no_secret_is_written_down() {
    let value = Some(v1::secret::Value { data: b"hunter2".to_vec() });
    let secret = Some(v1::Secret { r#type: Some(v1::secret::Type::Value.into()), value, reference: None });
    let r#type = Some(v1::environment::variable::Type::Secret.into());
    let variables = vec![v1::environment::Variable { name: "KEY".into(), r#type, secret, value: None }];
    let set =
        |task: &mut v1::TaskInfo| task.command.as_mut().unwrap().environment = Some(v1::Environment { variables });
    let mut scene = Scene::with(Cluster::start(), "exec sleep 600", set).await;
    scene.restart_agent();

    let Output { status, stdout, stderr } =
        exec(&scene, &[], "cat; echo $KEY; pwd >/dev/stderr; exit 3").output().unwrap();
    assert_eq!((status.code(), stdout.as_slice()), (Some(3), &b"hunter2\n"[..]));
    assert_eq!(String::from_utf8(stderr).unwrap(), format!("{}\n", scene.sandbox.display()));
    let search =
        Command::new("grep").args(["-rlD", "skip", "hunter2"]).arg(scene.cluster.path("agent")).output().unwrap();
    assert_eq!((search.status.code(), String::from_utf8(search.stdout).unwrap()), (Some(1), String::new()));
    assert_eq!(fs::read_dir(scene.sandbox.join("containers")).unwrap().count(), 0);
}

#[tokio::test]
async fn exec_carries_every_byte_both_ways() {
    let scene = Scene::start().await;
    let bytes: Vec<u8> = (0..3_000_000_u32).flat_map(u32::to_le_bytes).collect();
    fs::write(scene.cluster.path("in"), &bytes).unwrap();
    let output = exec(&scene, &["-i"], "cat").stdin(File::open(scene.cluster.path("in")).unwrap()).output().unwrap();
    assert!(output.status.success() && output.stdout == bytes, "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn a_session_ends_with_its_client_and_with_the_agent() {
    let mut scene = Scene::start().await;
    for (ending, code) in [(Some(Signal::SIGINT), Some(130)), (Some(Signal::SIGKILL), None), (None, Some(1))] {
        let mut client = Process(exec(&scene, &[], "echo $$ > pid; exec sleep 600").spawn().unwrap());
        let pid = scene.text_of("pid").await.trim().parse().unwrap();
        fs::remove_file(scene.sandbox.join("pid")).unwrap();
        match ending {
            Some(ending) => signal(client.0.id(), ending),
            None => scene.cluster.agent = None,
        }
        dies(pid).await;
        assert_eq!(client.0.wait().unwrap().code(), code);
    }
    scene.cluster.start_agent();
    assert!(exec(&scene, &[], "true").status().unwrap().success());
}

#[tokio::test]
async fn exec_passes_on_the_size_of_its_terminal_and_ctrl_c() {
    let scene = Scene::start().await;
    let pty = nix::pty::openpty(None, None).unwrap();
    let (mut keyboard, end) = (File::from(pty.master), || Stdio::from(pty.slave.try_clone().unwrap()));
    let resize = |rows| {
        assert!(Command::new("stty").args(["rows", rows, "cols", "90"]).stdin(end()).status().unwrap().success())
    };
    resize("30");
    let settings = tcgetattr(&pty.slave).unwrap();
    let line = "trap 'stty size' WINCH; trap 'exit 7' INT; stty size; while :; do sleep 0.02; done";
    let mut client = Process(exec(&scene, &["-it"], line).stdin(end()).stdout(end()).spawn().unwrap());

    let mut screen = keyboard.try_clone().unwrap();
    let mut expect = |text: &str| {
        let mut ready = [PollFd::new(screen.as_fd(), PollFlags::POLLIN)];
        assert_eq!(poll(&mut ready, 60_000_u16), Ok(1), "{text:?} never came");
        let mut shown = vec![0; text.len()];
        screen.read_exact(&mut shown).unwrap();
        assert_eq!(String::from_utf8(shown).unwrap(), text);
    };
    expect("30 90\r\n");
    resize("40");
    // It is not that process's controlling terminal, so the kernel does not tell it.
    signal(client.0.id(), Signal::SIGWINCH);
    expect("40 90\r\n");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(client.0.wait().unwrap().code(), Some(7));
    assert_eq!(tcgetattr(&pty.slave).unwrap(), settings);
}
