//! The algebra of resources, against a model that counts every unit, and their text and wire forms.

use std::collections::BTreeMap;

use mesolith_protocol::resources::{Format, Ranges, Resource, Value};
use mesolith_protocol::wire::{Encoding, from_json_value};
use mesolith_protocol::{Resources, Scalar, v1};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value as Json, json};

fn text(text: &str) -> Resources {
    text.parse().expect(text)
}

fn wire(json: Json) -> Result<Resources, String> {
    Resources::from_wire(&[from_json_value(&json).expect("a well-formed message")]).map_err(|error| error.to_string())
}

fn volume(id: &str, size: u64, shared: bool) -> Json {
    json!({"name": "disk", "type": "SCALAR", "scalar": {"value": size}, "role": "eng", "reservation": {},
           "disk": {"persistence": {"id": id}}, "shared": shared.then(|| json!({}))})
}

fn any_resource() -> impl Strategy<Value = Json> {
    let stack = prop::sample::select(vec![
        json!([]),
        json!([{"type": "STATIC", "role": "eng"}]),
        json!([{"type": "DYNAMIC", "role": "eng", "principal": "p", "labels": {"labels": [{"key": "k"}]}}]),
        json!([{"type": "STATIC", "role": "eng"}, {"type": "DYNAMIC", "role": "eng/web"}]),
    ]);
    let value = prop_oneof![
        (prop::sample::select(vec!["cpus", "mem", "tapes"]), 0..3000_u32).prop_map(
            |(name, amount)| json!({"name": name, "type": "SCALAR", "scalar": {"value": f64::from(amount) / 1000.0}})
        ),
        (0..30_u64, 0..8_u64).prop_map(|(begin, more)| {
            json!({"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": begin, "end": begin + more}]}})
        }),
        prop::collection::btree_set("[a-d]", 0..3)
            .prop_map(|items| json!({"name": "keys", "type": "SET", "set": {"item": items}})),
    ];
    let divisible = (value, stack).prop_map(|(mut value, stack)| {
        value["reservations"] = stack;
        value
    });
    prop_oneof![4 => divisible, 1 => ("[ab]", 1..3_u64, any::<bool>()).prop_map(|(id, size, shared)| volume(&id, size, shared))]
}

fn any_resources() -> impl Strategy<Value = Resources> {
    prop::collection::vec(any_resource().prop_map(|json| wire(json).expect("valid")), 0..8)
        .prop_map(|all| all.iter().sum())
}

/// How much there is of each thing that can be told apart, and whether there can be only one of it.
type Model = BTreeMap<(String, bool), u64>;

fn model(resources: &Resources) -> Model {
    let units = |resource: Resource| -> Vec<((String, bool), u64)> {
        let unit = |part: String, unique: bool| (format!("{:?} {part}", resource.kind()), unique);
        match resource.value() {
            Value::Scalar(amount) => vec![(unit(String::new(), false), amount.thousandths())],
            Value::Whole { size, copies } => vec![(unit(size.to_string(), false), u64::from(*copies))],
            Value::Set(items) => items.iter().map(|item| (unit(item.clone(), true), 1)).collect(),
            Value::Ranges(ranges) => {
                ranges.intervals().iter().flat_map(|&(a, b)| a..=b).map(|n| (unit(n.to_string(), true), 1)).collect()
            }
        }
    };
    resources.iter().flat_map(units).collect()
}

fn combine(left: &Resources, right: &Resources, rule: impl Fn(u64, u64) -> u64) -> Model {
    let (left, right) = (model(left), model(right));
    let count = |model: &Model, key| model.get(key).copied().unwrap_or(0);
    let all = left.keys().chain(right.keys()).map(|key| (key.clone(), rule(count(&left, key), count(&right, key))));
    all.filter(|(_, count)| *count > 0).map(|(key, count)| (key.clone(), if key.1 { 1 } else { count })).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arithmetic_matches_the_model(a in any_resources(), b in any_resources()) {
        prop_assert_eq!(model(&(a.clone() + &b)), combine(&a, &b, |a, b| a + b));
        prop_assert_eq!(model(&(a.clone() - &b)), combine(&a, &b, u64::saturating_sub));
        prop_assert_eq!(a.contains(&b), combine(&b, &a, u64::saturating_sub).is_empty());
        prop_assert_eq!(a == b, model(&a) == model(&b));
    }

    #[test]
    fn addition_is_commutative_and_associative(a in any_resources(), b in any_resources(), c in any_resources()) {
        prop_assert_eq!(a.clone() + &b, b.clone() + &a);
        prop_assert_eq!((a.clone() + &b) + &c, a + &(b + &c));
    }

    #[test]
    fn what_is_taken_and_returned_is_conserved(a in any_resources(), b in any_resources()) {
        let total = a.clone() + &b;
        prop_assert!(total.contains(&a) && total.contains(&b));
        prop_assert_eq!((total.clone() - &a) + &a, total.clone());
        prop_assert!((total.clone() - &total).is_empty());
    }

    #[test]
    fn a_filter_splits_without_loss(a in any_resources()) {
        let role = "eng".parse().unwrap();
        prop_assert_eq!(a.allocatable_to(&role) + &a.filter(|kind| !kind.is_allocatable_to(&role)), a);
    }

    #[test]
    fn every_format_reads_back(a in any_resources()) {
        for format in [Format::Legacy, Format::Stack, Format::Endpoint] {
            for encoding in [Encoding::Json, Encoding::Protobuf] {
                let sent = v1::Request { agent_id: None, resources: a.to_wire(format, None) };
                let received: v1::Request = encoding.decode(&encoding.encode(&sent)).unwrap();
                prop_assert_eq!(&Resources::from_wire(&received.resources).unwrap(), &a);
            }
        }
        let expressible = a.filter(|kind| kind.reservations.iter().all(|reservation| !reservation.dynamic));
        prop_assert_eq!(text(&expressible.to_string()), expressible);
    }

    #[test]
    fn any_text_is_read_or_refused(input in r"[a-c0-9:;,.()\[\]{}\- *]{0,24}") {
        if let Ok(resources) = input.parse::<Resources>() {
            prop_assert_eq!(resources.clone() - &resources, Resources::default());
        }
    }
}

#[test]
fn tenths_do_not_drift() {
    let (mut total, tenth) = (text("cpus:0.3"), text("cpus:0.1"));
    for _ in 0..10_000 {
        total -= &tenth;
        total += &tenth;
    }
    assert_eq!(total, text("cpus:0.1") + &text("cpus:0.2004"));
    assert_eq!(total.amount("cpus"), Scalar::from_thousandths(300));
}

#[test]
fn text_is_normalised() {
    let resources = text(" cpus : 1.5;ports:[7010-7020, 7000-7009]\r\n\r\nmem(eng):64;keys:{b, a};disk:0;cpus(*):1;");
    assert_eq!(resources.to_string(), "cpus:2.5; keys:{a, b}; mem(eng):64; ports:[7000-7020]");
    for bad in ["cpus", "cpus:x", "cpus:-1", "cpus:nan", ":1", "cpus(a b):1", "ports:[2-1]", "cpus:1;cpus:[1-2]", "[1]"]
    {
        assert!(bad.parse::<Resources>().is_err(), "{bad}");
    }
}

#[test]
fn ranges_reach_the_last_integer() {
    let all = Ranges::new([(0, u64::MAX)]).unwrap();
    let top = Ranges::new([(5, u64::MAX)]).unwrap();
    assert_eq!(all.without(&top).intervals(), [(0, 4)]);
    assert_eq!(top.union(&all), all);
}

#[test]
fn a_volume_is_indivisible_and_a_shared_one_counts_once() {
    let (whole, half) = (wire(volume("v", 2, false)).unwrap(), wire(volume("v", 1, false)).unwrap());
    assert!(!whole.contains(&half));
    assert_ne!(half.clone() + &half, whole);
    let shared = wire(volume("v", 2, true)).unwrap();
    let twice = shared.clone() + &shared;
    assert_eq!((twice.amount("disk"), twice.to_wire(Format::Stack, None).len()), (Scalar::whole(2), 2));
    assert_eq!(twice - &shared, shared);
}

#[test]
fn invalid_resources_name_their_fault() {
    let cpus = |more: Json| {
        let mut resource = json!({"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}});
        resource.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        wire(resource).unwrap_err()
    };
    let level = |kind: &str, role: &str| json!({"type": kind, "role": role});
    assert!(cpus(json!({"type": "SET"})).contains("exactly the one"));
    assert!(cpus(json!({"reservation": {}})).contains("role '*'"));
    assert!(cpus(json!({"shared": {}})).contains("only a persistent volume"));
    assert!(cpus(json!({"disk": {}})).contains("only 'disk'"));
    assert!(cpus(json!({"reservations": [level("DYNAMIC", "a"), level("DYNAMIC", "b")]})).contains("refined"));
    assert!(
        cpus(json!({"role": "b", "reservations": [level("STATIC", "a")]})).starts_with("resource \"cpus\": its 'role'")
    );
}
