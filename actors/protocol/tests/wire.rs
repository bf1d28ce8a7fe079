//! Mesos's rules for JSON and protobuf.

use bytes::BytesMut;
use mesolith_protocol::v1::{self, scheduler};
use mesolith_protocol::wire::{Encoding, Shaped, recordio};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio_util::codec::Decoder;

fn echo<M: Shaped>(json: &str) -> Result<String, String> {
    let message: M = Encoding::Json.decode(json.as_bytes()).map_err(|error| error.to_string())?;
    Ok(String::from_utf8_lossy(&Encoding::Json.encode(&message)).into_owned())
}

#[test]
fn json_is_read_leniently_and_written_with_defaults() {
    let json = r#"{"user": "é😀", "name": "", "checkpoint": "true", "failover_timeout": "Infinity", "roles": "lone",
                   "hostname": null, "colour": [1], "capabilities": [{"type": "TIME_TRAVEL"}]}"#;
    let written = r#"{"user":"\u00e9\ud83d\ude00","name":"","failover_timeout":"Infinity","checkpoint":true,"capabilities":[{}],"roles":["lone"]}"#;
    assert_eq!(echo::<v1::FrameworkInfo>(json).unwrap(), written);
    assert_eq!(echo::<v1::Filters>("{}").unwrap(), r#"{"refuse_seconds":5.0}"#);
    assert_eq!(
        echo::<v1::TimeInfo>(r#"{"nanoseconds": "-9007199254740993"}"#).unwrap(),
        r#"{"nanoseconds":-9007199254740993}"#
    );
}

#[test]
fn maps_are_objects_even_with_zero_values() {
    let json = r#"{"role":"a","limits":{"cpus":{"value":0.0},"mem":{"value":1.5}}}"#;
    assert_eq!(echo::<v1::quota::QuotaConfig>(json).unwrap(), json);
}

#[test]
fn errors_name_the_field() {
    let error = |json: &str| echo::<scheduler::Call>(json).unwrap_err();
    assert_eq!(error("[1]"), "the message must be a JSON object");
    assert_eq!(error(r#"{"kill": {"task_id": {}}}"#), "'kill.task_id.value' is required");
    assert_eq!(error(r#"{"framework_id": {"value": 7}}"#), "'framework_id.value' must be a string");
    let resource = r#"{"request": {"requests": [{"resources": [{"name": "x", "type": "LIQUID"}]}]}}"#;
    assert_eq!(error(resource), "'request.requests.resources.type' has an unknown value");
    assert_eq!(echo::<v1::Port>(r#"{"number": -1}"#).unwrap_err(), "'number' is out of range");
    assert!(error(&"[".repeat(100_000)).contains("recursion limit"));

    // kill { task_id {} }
    let binary = Encoding::Protobuf.decode::<scheduler::Call>(&[0x32, 2, 0x0a, 0]);
    assert_eq!(binary.unwrap_err().to_string(), "'kill.task_id.value' is required");
}

#[test]
fn secrets_stay_out_of_debug_output() {
    let json =
        br#"{"variables": [{"name": "A", "value": "hunter2"}, {"name": "B", "secret": {"value": {"data": "AAEC"}}}]}"#;
    let environment: v1::Environment = Encoding::Json.decode(json).unwrap();
    assert_eq!(
        format!("{environment:?}"),
        r#"Environment { variables: [Variable { name: "A", .. }, Variable { name: "B", .. }] }"#
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_status_survives_both_encodings(id: String, message: String, data: Vec<u8>, time: i64, timestamp in -1e18..1e18) {
        let status = v1::TaskStatus {
            task_id: id.into(),
            message: Some(message),
            data: Some(data),
            timestamp: Some(timestamp),
            unreachable_time: Some(v1::TimeInfo { nanoseconds: time }),
            ..Default::default()
        };
        prop_assert!(Encoding::Json.encode(&status).iter().all(|byte| byte.is_ascii() && *byte != b'\n'));
        for encoding in [Encoding::Json, Encoding::Protobuf] {
            prop_assert_eq!(&encoding.decode::<v1::TaskStatus>(&encoding.encode(&status)).unwrap(), &status);
        }
    }

    #[test]
    fn whatever_protobuf_is_accepted_makes_valid_json(bytes in prop::collection::vec(0..48_u8, 0..12)) {
        if let Ok(call) = Encoding::Protobuf.decode::<scheduler::Call>(&bytes) {
            prop_assert!(Encoding::Json.decode::<scheduler::Call>(&Encoding::Json.encode(&call)).is_ok());
        }
    }

    #[test]
    fn records_survive_any_chunking(records: Vec<Vec<u8>>, chunk in 1..40_usize) {
        let stream: Vec<u8> = records.iter().flat_map(|record| recordio::frame(record)).collect();
        let (mut buffer, mut read) = (BytesMut::new(), Vec::new());
        for piece in stream.chunks(chunk) {
            buffer.extend_from_slice(piece);
            read.extend(std::iter::from_fn(|| recordio::Decoder.decode(&mut buffer).unwrap()));
        }
        prop_assert_eq!(read, records);
    }
}

#[test]
fn a_record_without_a_sane_length_is_refused() {
    for stream in ["x\n", "99999999999\n", &"1".repeat(30)] {
        assert!(recordio::Decoder.decode(&mut BytesMut::from(stream)).is_err(), "{stream}");
    }
}
