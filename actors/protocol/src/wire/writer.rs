//! Writes a message that is too large to be built first: an item at a time, and in pieces.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::shape::{Kind, Shape};
use super::{Encoding, Shaped, to_json};

/// About how many bytes a piece has.
const PIECE: usize = 256 << 10;

/// One after another, they make a message.
pub type Pieces = Vec<Vec<u8>>;

/// Given the fields in order of number, it writes the same bytes as [`Encoding::encode`] would.
pub struct Writer {
    encoding: Encoding,
    /// Of the message that is being written.
    shape: Shape,
    full: Pieces,
    out: Vec<u8>,
}

impl Writer {
    /// The pieces of the `M` whose fields `fill` writes.
    pub fn write<M: Shaped>(encoding: Encoding, fill: impl FnOnce(&mut Self)) -> Pieces {
        Self::of_shape(encoding, M::SHAPE, fill)
    }

    fn of_shape(encoding: Encoding, shape: Shape, fill: impl FnOnce(&mut Self)) -> Pieces {
        let mut writer = Self { encoding, shape, full: Vec::new(), out: Vec::new() };
        if encoding == Encoding::Json {
            writer.out.push(b'{');
            fill(&mut writer);
            to_json::close(b'}', &mut writer.out);
        } else {
            fill(&mut writer);
        }
        writer.full.push(writer.out);
        writer.full
    }

    /// The fields that are set in `part`, which is of the type that is being written.
    pub fn fields(&mut self, part: &impl prost::Message) {
        match self.encoding {
            Encoding::Json => to_json::members(self.shape, &part.encode_to_vec(), &mut self.out),
            Encoding::Protobuf => self.out.extend(part.encode_to_vec()),
        }
    }

    pub fn message(&mut self, name: &str, fill: impl FnOnce(&mut Self)) {
        let (number, shape) = self.field(name);
        let pieces = Self::of_shape(self.encoding, shape, fill);
        let length = pieces.iter().map(Vec::len).sum();
        match self.encoding {
            Encoding::Json => to_json::key(name, &mut self.out),
            Encoding::Protobuf => announce(number, length, &mut self.out),
        }
        if length < PIECE {
            pieces.iter().for_each(|piece| self.out.extend_from_slice(piece));
        } else {
            pieces.into_iter().for_each(|piece| self.go_on_in(piece));
        }
        if self.encoding == Encoding::Json {
            self.out.push(b',');
        }
    }

    pub fn messages(&mut self, name: &str, items: impl IntoIterator<Item = impl prost::Message>) {
        self.list(name, items, |item, out| item.encode_raw(out));
    }

    /// `encode` writes an item's protobuf, as prost would.
    pub fn list<T>(&mut self, name: &str, items: impl IntoIterator<Item = T>, mut encode: impl FnMut(T, &mut Vec<u8>)) {
        let ((number, shape), mut items, mut binary) = (self.field(name), items.into_iter().peekable(), Vec::new());
        let has_brackets = self.encoding == Encoding::Json && items.peek().is_some();
        if has_brackets {
            to_json::key(name, &mut self.out);
            self.out.push(b'[');
        }
        for item in items {
            binary.clear();
            encode(item, &mut binary);
            if self.out.len() >= PIECE {
                self.go_on_in(Vec::with_capacity(PIECE + PIECE / 8));
            }
            if has_brackets {
                to_json::message(shape, &binary, &mut self.out);
                self.out.push(b',');
            } else {
                announce(number, binary.len(), &mut self.out);
                self.out.extend_from_slice(&binary);
            }
        }
        if has_brackets {
            to_json::close(b']', &mut self.out);
            self.out.push(b',');
        }
    }

    fn go_on_in(&mut self, piece: Vec<u8>) {
        let full = std::mem::replace(&mut self.out, piece);
        self.full.extend((!full.is_empty()).then_some(full));
    }

    fn field(&self, name: &str) -> (u32, Shape) {
        let found = self.shape.fields().iter().find_map(|field| match field.kind {
            Kind::Message(shape) if field.name == name => Some((field.number, shape)),
            _ => None,
        });
        found.expect("our views name only fields that are messages")
    }
}

/// What goes before `length` bytes in the field `number`.
fn announce(number: u32, length: usize, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::v1;
    use crate::v1::master::Response;
    use crate::v1::master::response::{GetExecutors, GetState, GetTasks, Type};

    #[test]
    fn the_pieces_make_what_the_whole_message_would() {
        let task = v1::Task { name: "é".repeat(PIECE / 8), ..Default::default() };
        let head = Response { r#type: Some(Type::GetState.into()), ..Default::default() };
        for (encoding, count) in [Encoding::Json, Encoding::Protobuf].into_iter().flat_map(|it| [(it, 0), (it, 9)]) {
            let tasks = vec![task.clone(); count];
            let pieces = Writer::write::<Response>(encoding, |response| {
                response.fields(&head);
                response.message("get_state", |state| {
                    state.message("get_tasks", |all| {
                        all.messages("tasks", tasks.clone());
                        all.messages("completed_tasks", tasks.clone());
                    });
                    state.message("get_executors", |_| ());
                });
            });
            let get_tasks = Some(GetTasks { completed_tasks: tasks.clone(), tasks, ..Default::default() });
            let state = GetState { get_tasks, get_executors: Some(GetExecutors::default()), ..Default::default() };
            assert!(pieces.concat() == encoding.encode(&Response { get_state: Some(state), ..head.clone() }));
            assert_eq!(pieces.len() > 1, count > 0);
        }
    }
}
