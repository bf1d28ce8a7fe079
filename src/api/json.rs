//! Writes JSON as it goes. The older endpoints can run to a hundred megabytes, which no tree of values should hold.

use protocol::wire::{Encoding, Shaped};
use serde::Serialize;

/// About how many bytes are handed on at a time.
pub const PIECE: usize = 256 << 10;

pub struct Json<'a> {
    out: Vec<u8>,
    needs_comma: bool,
    spill: &'a mut dyn FnMut(Vec<u8>),
}

impl Json<'_> {
    /// Hands `spill` each full piece of what `fill` writes, and returns the rest.
    pub fn write(mut spill: impl FnMut(Vec<u8>), fill: impl FnOnce(&mut Json<'_>)) -> Vec<u8> {
        let mut json = Json { out: Vec::new(), needs_comma: false, spill: &mut spill };
        fill(&mut json);
        json.out
    }

    pub fn object(&mut self, fields: impl FnOnce(&mut Self)) {
        self.enclose(*b"{}", fields);
    }

    pub fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut each: impl FnMut(&mut Self, T)) {
        self.enclose(*b"[]", |json| {
            for item in items {
                each(json, item);
                if json.out.len() >= PIECE {
                    (json.spill)(std::mem::replace(&mut json.out, Vec::with_capacity(PIECE + PIECE / 8)));
                }
            }
        });
    }

    /// The name must need no escaping.
    pub fn key(&mut self, name: &'static str) -> &mut Self {
        self.word(name);
        self.out.push(b':');
        self.needs_comma = false;
        self
    }

    pub fn value(&mut self, value: impl Serialize) {
        self.separate();
        serde_json::to_writer(&mut self.out, &value).expect("our views have only strings for keys");
    }

    /// A string that needs no escaping, such as the name of an enum's value.
    pub fn word(&mut self, word: &'static str) {
        self.separate();
        self.out.push(b'"');
        self.out.extend_from_slice(word.as_bytes());
        self.out.push(b'"');
    }

    /// A value that is JSON already.
    pub fn raw(&mut self, json: &[u8]) {
        self.separate();
        self.out.extend_from_slice(json);
    }

    pub fn field(&mut self, name: &'static str, value: impl Serialize) {
        self.key(name).value(value);
    }

    /// Mesos leaves a key out where it has no value.
    pub fn optional(&mut self, name: &'static str, value: Option<impl Serialize>) {
        if let Some(value) = value {
            self.field(name, value);
        }
    }

    pub fn message<M: Shaped>(&mut self, name: &'static str, message: Option<&M>) {
        if let Some(message) = message {
            self.key(name).raw(&Encoding::Json.encode(message));
        }
    }

    pub fn messages<M: Shaped>(&mut self, name: &'static str, messages: &[M]) {
        self.key(name).list(messages, |json, message| json.raw(&Encoding::Json.encode(message)));
    }

    fn separate(&mut self) {
        if std::mem::replace(&mut self.needs_comma, true) {
            self.out.push(b',');
        }
    }

    fn enclose(&mut self, [open, close]: [u8; 2], inside: impl FnOnce(&mut Self)) {
        self.separate();
        self.out.push(open);
        self.needs_comma = false;
        inside(self);
        self.out.push(close);
        self.needs_comma = true;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_pieces_make_one_document() {
        let (name, mut pieces) = ("\"é\n".repeat(PIECE / 10), Vec::new());
        let fill = |json: &mut Json<'_>| {
            json.object(|json| {
                json.key("none").list([(); 0], |_, ()| ());
                json.optional("absent", None::<u8>);
                json.key("some").list(0..5, |json, _| json.object(|json| json.field("name", &name)));
                json.field("last", true);
            });
        };
        let rest = Json::write(|piece| pieces.push(piece), fill);
        assert_eq!(pieces.len(), 2);
        let whole: Value = serde_json::from_slice(&[pieces.concat(), rest].concat()).unwrap();
        assert_eq!(whole, json!({"none": [], "some": vec![json!({"name": name}); 5], "last": true}));
    }
}
