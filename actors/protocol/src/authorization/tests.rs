use serde_json::{Value, json};

use super::*;
use crate::operation::Conversion;
use crate::wire::from_json_value;

/// `ANY`, `NONE`, or names between spaces.
fn side(text: &str) -> Value {
    match text {
        "ANY" | "NONE" => json!({"type": text}),
        names => json!({"values": names.split(' ').collect::<Vec<_>>()}),
    }
}

fn approver(principal: Option<&str>, permissive: bool, rules: &[(Action, &str, &str)]) -> Approver {
    let mut acls = json!({"permissive": permissive});
    for (action, principals, objects) in rules {
        let list = acls.as_object_mut().unwrap().entry(action.name()).or_insert(json!([]));
        list.as_array_mut().unwrap().push(json!({"principals": side(principals), action.objects().0: side(objects)}));
    }
    let caller = Caller { principal: principal.map(str::to_owned), executor: None };
    Approver::new(&Arc::new(acls.to_string().parse().unwrap()), &caller)
}

#[test]
fn the_first_rule_that_matches_decides_and_permissive_decides_the_rest() {
    let action = Action::RunTask;
    let rules = [(action, "ann", "web db"), (action, "ann", "NONE"), (action, "NONE", "db"), (action, "ANY", "guest")];
    for permissive in [true, false] {
        let may = |principal, user| approver(principal, permissive, &rules).may_on(action, user);
        assert_eq!(["db", "guest"].map(|user| may(Some("ann"), user)), [true, false]);
        for other in [Some("ben"), None] {
            assert_eq!(["db", "guest", "web"].map(|user| may(other, user)), [false, true, permissive]);
        }
    }
}

#[test]
fn neither_an_empty_name_nor_an_executor_leads_to_a_refused_user() {
    let ann = approver(Some("ann"), true, &[(Action::RunTask, "NONE", "root")]);
    let executor = |command: Value| json!({"executor_id": {"value": "e"}, "command": command});
    for (of_framework, mut task, refused) in [
        ("root", json!({"command": {"user": "web"}}), None),
        ("", json!({"command": {}}), Some("")),
        ("web", json!({"command": {"user": ""}}), Some("")),
        ("web", json!({"command": {"user": "web"}, "executor": executor(json!({"user": "root"}))}), Some("root")),
        ("root", json!({"command": {"user": "web"}, "executor": executor(json!({}))}), Some("root")),
        ("root", json!({"command": {"user": "web"}, "executor": {"executor_id": {"value": "e"}}}), None),
    ] {
        let info = json!({"id": {"value": "f"}, "name": "", "user": of_framework});
        let framework = Framework::try_from(from_json_value::<v1::FrameworkInfo>(&info).unwrap()).unwrap();
        (task["name"], task["task_id"], task["agent_id"]) = (json!(""), json!({"value": "t"}), json!({"value": "a"}));
        assert_eq!(ann.refused_user(&framework, &from_json_value(&task).unwrap()), refused, "{task}");
    }
}

#[test]
fn a_subtree_is_all_below_a_role_and_only_roles_have_one() {
    let ann = approver(Some("ann"), false, &[(Action::ViewRole, "ann", "eng/% ops"), (Action::RunTask, "ann", "a/%")]);
    let roles = ["eng/web", "eng/web/edge", "ops", "eng", "engine/room", "ops/night"];
    assert_eq!(roles.map(|role| ann.may_on(Action::ViewRole, role)), [true, true, true, false, false, false]);
    assert!(!ann.may_on(Action::RunTask, "a/b"));
}

#[test]
fn one_refused_object_is_enough_to_deny_all() {
    let action = Action::ViewRole;
    for refused in ["secret", "secret/%"] {
        let rules = [(action, "admin", "ANY"), (action, "NONE", refused)];
        let (admin, ann) = (approver(Some("admin"), true, &rules), approver(Some("ann"), true, &rules));
        assert!(admin.may_on_all(action) && ann.may(action) && !ann.may_on_all(action));
    }
}

#[test]
fn every_action_has_rules_of_its_own_and_none_serves_an_executor() {
    for &action in Action::ALL {
        let ann = approver(Some("ann"), false, &[(action, "ann", "ANY")]);
        assert_eq!(Vec::from_iter(Action::ALL.iter().filter(|each| ann.may(**each))), [&action]);
    }
    let claims = ExecutorClaims { framework_id: "f".into(), executor_id: "e".into(), container_id: "c".into() };
    let executor = Approver::new(&Arc::default(), &Caller { principal: None, executor: Some(claims) });
    assert!(Action::ALL.iter().all(|action| !executor.may(*action)));
}

#[test]
fn a_slip_is_an_error_that_says_where() {
    let any = r#""principals": {"type": "ANY"}"#;
    for (text, cause) in [
        ("{\n\"permisive\": false}".to_owned(), "\"permisive\" is not an ACL at line 2"),
        (r#"{"permissive": "no"}"#.to_owned(), "must be true or false"),
        (r#"{"run_tasks": [], "run_tasks": []}"#.to_owned(), "\"run_tasks\" is given twice"),
        (format!(r#"{{"run_tasks": [{{{any}}}]}}"#), "lacks \"users\""),
        (format!(r#"{{"run_tasks": [{{{any}, {any}}}]}}"#), "has \"principals\" twice"),
        (format!(r#"{{"run_tasks": [{{{any}, "roles": {{}}}}]}}"#), "has \"roles\", but"),
        (format!(r#"{{"run_tasks": [{{{any}, "users": {{"value": []}}}}]}}"#), "unknown field `value`"),
        (format!(r#"{{"run_tasks": [{{{any}, "users": {{"type": "none"}}}}]}}"#), "unknown variant `none`"),
        (format!(r#"{{"view_flags": [{{{any}, "flags": {{"values": ["zk"]}}}}]}}"#), "of type ANY or NONE"),
        (format!(r#"{{"get_endpoints": [{{{any}, "paths": {{"values": ["/state"]}}}}]}}"#), "names \"/state\""),
        ("{} {}".to_owned(), "trailing characters"),
        (String::new(), "EOF"),
    ] {
        let error = text.parse::<Acls>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn mesos_s_lenient_forms_mean_the_same() {
    let plain = r#"{"permissive": false, "run_tasks": [{"principals": {"values": ["a"]}, "users": {"type": "ANY"}}]}"#;
    let lenient = r#"{"permissive": "false", "run_tasks": {"principals": {"type": "SOME", "values": "a"}, "users": {"type": "ANY"}}}"#;
    assert_eq!(plain.parse::<Acls>().unwrap(), lenient.parse().unwrap());
}

#[test]
fn moving_a_reservation_needs_the_right_to_undo_the_old_and_make_the_new() {
    let cpus = |stack: &[(&str, &str)]| {
        let stack: Vec<_> =
            stack.iter().map(|(role, by)| json!({"type": "DYNAMIC", "role": role, "principal": by})).collect();
        json!({"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}, "reservations": stack})
    };
    let (old, new) = (cpus(&[("a", "root"), ("a/x", "ben")]), cpus(&[("a", "root"), ("a/y", "ann")]));
    let read = |json| Resources::from_wire(&[from_json_value(json).unwrap()]).unwrap();
    let conversion = Conversion { consumed: read(&old), converted: read(&new) };
    let call =
        json!({"accept": {"operations": [{"type": "RESERVE", "reserve": {"source": [old], "resources": [new]}}]}});
    let operation = from_json_value::<v1::scheduler::Call>(&call).unwrap().accept.unwrap().operations.remove(0);
    let may = |rules: &[_]| approver(Some("ann"), false, rules).may_convert(&operation, &conversion);
    let (undo, make) = ((Action::Unreserve, "ann", "ben"), (Action::Reserve, "ann", "a/y"));
    assert_eq!([may(&[undo, make]), may(&[undo]), may(&[make])], [true, false, false]);
}
