//! The schema as tables. `build.rs` fills them.

/// A message type that the tables describe.
pub trait Shaped: prost::Message + Default {
    #[doc(hidden)]
    const SHAPE: Shape;
}

#[derive(Clone, Copy)]
pub struct Shape(u16);

impl Shape {
    /// In order of number.
    pub fn fields(self) -> &'static [Field] {
        MESSAGES[usize::from(self.0)]
    }
}

/// The values of an enum.
#[derive(Clone, Copy)]
pub struct Choices(u16);

impl Choices {
    pub fn name(self, number: u64) -> Option<&'static str> {
        ENUMS[usize::from(self.0)].iter().find(|(_, own)| u64::try_from(*own) == Ok(number)).map(|(name, _)| *name)
    }

    pub fn number(self, name: &str) -> Option<i32> {
        ENUMS[usize::from(self.0)].iter().find(|(own, _)| *own == name).map(|(_, number)| *number)
    }
}

pub struct Field {
    pub name: &'static str,
    pub number: u32,
    pub label: Label,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    Required,
    Optional,
    /// Optional, and written to JSON as this text when unset.
    Defaulted(&'static str),
    Repeated,
    /// Repeated entries whose first field is the key and second the value.
    Map,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Double,
    String,
    Bytes,
    Enum(Choices),
    Message(Shape),
}

include!(concat!(env!("OUT_DIR"), "/shapes.rs"));
