//! Compiles the schema into prost's types, and into the tables that drive the JSON mapping and the presence check.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use heck::ToUpperCamelCase;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};

/// Ids are shared strings rather than structs around a `String`.
const IDS: [&str; 7] =
    ["FrameworkID", "OfferID", "AgentID", "TaskID", "ExecutorID", "ResourceProviderID", "OperationID"];
/// Large and seldom set, in messages that there are many of.
const BOXED: [&str; 19] = [
    "Resource.disk",
    "Resource.reservation",
    "TaskInfo.executor",
    "TaskInfo.container",
    "TaskInfo.health_check",
    "TaskInfo.check",
    "TaskInfo.discovery",
    "Task.container",
    "Task.health_check",
    "Task.discovery",
    "TaskStatus.check_status",
    "TaskStatus.container_status",
    "Offer.Operation.launch_group",
    "Offer.Operation.grow_volume",
    "Offer.Operation.shrink_volume",
    "Offer.Operation.create_disk",
    "Offer.Operation.destroy_disk",
    "scheduler.Call.subscribe",
    "scheduler.Call.update_framework",
];
/// These hold secrets, so their `Debug` is written by hand.
const SECRET: [&str; 3] = ["Credential", "Secret.Value", "Environment.Variable"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let schema =
        protox::compile(["scheduler.proto", "executor.proto", "master.proto", "agent.proto", "v0.proto"], ["schema"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("shapes.rs"), Tables::of(&schema).render()?)?;

    let mut config = prost_build::Config::new();
    config.btree_map(["."]).disable_comments(["."]).include_file("schema.rs");
    for id in IDS {
        config.extern_path(format!(".mesos.v1.{id}"), format!("crate::ids::{}", id.to_upper_camel_case()));
    }
    for field in BOXED {
        config.boxed(format!(".mesos.v1.{field}"));
    }
    config.skip_debug(SECRET.map(|message| format!(".mesos.v1.{message}")));
    Ok(config.compile_fds(schema)?)
}

/// Every message and enum by its full name. A table refers to one by its place in that order.
#[derive(Default)]
struct Tables<'a> {
    messages: BTreeMap<String, &'a DescriptorProto>,
    enums: BTreeMap<String, &'a EnumDescriptorProto>,
    /// The Rust path and full name of each top-level message.
    roots: Vec<(String, String)>,
}

impl<'a> Tables<'a> {
    fn of(schema: &'a FileDescriptorSet) -> Self {
        let mut tables = Self::default();
        for file in &schema.file {
            let (scope, module) =
                (format!(".{}", file.package()), file.package().replace("mesos.", "").replace('.', "::"));
            tables.collect(&scope, &file.message_type, &file.enum_type);
            for name in file.message_type.iter().map(DescriptorProto::name).filter(|name| !IDS.contains(name)) {
                tables
                    .roots
                    .push((format!("crate::{module}::{}", name.to_upper_camel_case()), format!("{scope}.{name}")));
            }
        }
        tables
    }

    fn collect(&mut self, scope: &str, messages: &'a [DescriptorProto], enums: &'a [EnumDescriptorProto]) {
        self.enums.extend(enums.iter().map(|each| (format!("{scope}.{}", each.name()), each)));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.collect(&name, &message.nested_type, &message.enum_type);
            self.messages.insert(name, message);
        }
    }

    fn render(&self) -> Result<String, std::fmt::Error> {
        let mut out = String::from("static MESSAGES: &[&[Field]] = &[\n");
        for message in self.messages.values() {
            let mut fields: Vec<_> = message.field.iter().collect();
            fields.sort_by_key(|field| field.number());
            writeln!(out, "&[{}],", fields.into_iter().map(|field| self.field(field)).collect::<String>())?;
        }
        out += "];\nstatic ENUMS: &[&[(&str, i32)]] = &[\n";
        for each in self.enums.values() {
            writeln!(out, "&{:?},", each.value.iter().map(|value| (value.name(), value.number())).collect::<Vec<_>>())?;
        }
        out += "];\n";
        for (path, name) in &self.roots {
            writeln!(out, "impl Shaped for {path} {{ const SHAPE: Shape = Shape({}); }}", place(&self.messages, name))?;
        }
        Ok(out)
    }

    fn field(&self, field: &FieldDescriptorProto) -> String {
        let kind = match field.r#type() {
            Type::Message => format!("Message(Shape({}))", place(&self.messages, field.type_name())),
            Type::Enum => format!("Enum(Choices({}))", place(&self.enums, field.type_name())),
            scalar => format!("{scalar:?}"),
        };
        let is_map = |entry: &&DescriptorProto| entry.options.as_ref().is_some_and(|options| options.map_entry());
        let deprecated = field.options.as_ref().is_some_and(|options| options.deprecated());
        let label = match (field.label(), field.default_value.as_ref().filter(|_| !deprecated)) {
            (Label::Repeated, _) if self.messages.get(field.type_name()).is_some_and(is_map) => "Map".to_owned(),
            (Label::Optional, Some(default)) => format!("Defaulted({:?})", json_literal(field.r#type(), default)),
            (label, _) => format!("{label:?}"),
        };
        let (name, number) = (field.name(), field.number());
        format!("Field {{ name: {name:?}, number: {number}, label: Label::{label}, kind: Kind::{kind} }},")
    }
}

fn place<T>(table: &BTreeMap<String, T>, name: &str) -> usize {
    table.keys().position(|key| key == name).expect("protox has resolved every name")
}

fn json_literal(kind: Type, default: &str) -> String {
    match kind {
        Type::String | Type::Enum => format!("\"{default}\""),
        Type::Double if !default.contains('.') => format!("{default}.0"),
        _ => default.to_owned(),
    }
}
