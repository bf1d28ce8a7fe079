//! libFuzzer's entry to the parser that `PARSER` names. It first writes that parser's samples into `CORPUS`.

#![no_main]

use std::sync::LazyLock;

use mesolith::parsers::{PARSERS, Parser};

static PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").expect("PARSER is set");
    PARSERS.into_iter().find(|parser| parser.name == name).expect("PARSER names a parser")
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::var("CORPUS").expect("CORPUS is set");
        for (number, sample) in (PARSER.samples)().into_iter().enumerate() {
            std::fs::write(format!("{corpus}/sample-{number}"), sample).expect("CORPUS is a folder");
        }
    },
    |input: &[u8]| {
        (PARSER.check)(input);
    }
);
