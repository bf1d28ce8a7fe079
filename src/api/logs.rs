//! Reading a log piece by piece, while it is being rotated.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use protocol::authorization::Caller;

use super::{AgentApi, Answer, ApiError, Daemon};

pub const CURSOR_HEADER: &str = "Mesolith-Cursor";
/// Present if the piece reaches to the end of the log.
pub const END_HEADER: &str = "Mesolith-End";
/// Present if what came before the piece was rotated away, unread.
pub const GAP_HEADER: &str = "Mesolith-Gap";
/// The most rotated files that an agent can be told to keep.
pub const MOST_KEPT: u32 = 100;
const LONGEST_PIECE: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Piece {
    pub data: Vec<u8>,
    /// Where to go on. It names a file by what it is, not by what it is called, so it holds across a rotation.
    pub cursor: String,
    pub is_at_end: bool,
    pub follows_gap: bool,
}

impl AgentApi {
    /// The piece at `cursor`. With none, it is the first of the last `tail` bytes, or else of all that are kept.
    pub async fn log(
        &self,
        caller: &Caller,
        path: &str,
        cursor: Option<String>,
        tail: Option<u64>,
    ) -> Result<Answer<Piece>, ApiError> {
        let newest = self.file(caller, path).await?;
        let open = move |age| newest.rotated(age).open();
        Ok(Answer::work(move || match (cursor, tail) {
            (None, Some(bytes)) => read_tail(open, bytes),
            (cursor, _) => read(open, cursor.as_deref()),
        }))
    }
}

/// Like [`read`], from so many bytes before the log's end. If that leaves something out, the piece follows a gap.
fn read_tail(open: impl Fn(u32) -> Result<File, ApiError>, mut bytes: u64) -> Result<Piece, ApiError> {
    for file in (0..=MOST_KEPT).map_while(|age| open(age).ok()) {
        let length = file.metadata().map_err(ApiError::Io)?.len();
        if length > bytes {
            let cursor = format!("{}-{}", name_of(&file).map_err(ApiError::Io)?, length - bytes);
            return Ok(Piece { follows_gap: true, ..read(&open, Some(&cursor))? });
        }
        bytes -= length;
    }
    read(open, None)
}

/// `open` gives the log's file of each age, from 0 for the one being written. With no cursor the oldest is read.
fn read(open: impl Fn(u32) -> Result<File, ApiError>, cursor: Option<&str>) -> Result<Piece, ApiError> {
    let place = cursor.map(|cursor| {
        let place = cursor.rsplit_once('-').and_then(|(file, offset)| Some((file, offset.parse::<u64>().ok()?)));
        place.ok_or_else(|| ApiError::invalid("'cursor' must be one that was given out"))
    });
    let place = place.transpose()?;
    let mut files = newest_first(open, place.map(|(file, _)| file))?;
    let found = place.filter(|(wanted, _)| files.last().is_some_and(|(name, _)| name == wanted));
    let mut piece = Piece { follows_gap: place.is_some() && found.is_none(), ..Piece::default() };
    let mut offset = found.map_or(0, |(_, offset)| offset);
    while piece.data.is_empty()
        && let Some((name, file)) = files.pop()
    {
        let (end, is_all) = read_from(file, offset, &mut piece.data).map_err(ApiError::Io)?;
        (piece.cursor, piece.is_at_end, offset) = (format!("{name}-{end}"), is_all && files.is_empty(), 0);
    }
    Ok(piece)
}

/// Back to the one named `last`, if that is there. Files only move towards a greater age, so none is missed this way,
/// but one may be met twice and one name may be vacant.
fn newest_first(
    open: impl Fn(u32) -> Result<File, ApiError>,
    last: Option<&str>,
) -> Result<Vec<(String, File)>, ApiError> {
    let (mut files, mut vacant) = (Vec::<(String, File)>::new(), None);
    for age in 0..=MOST_KEPT {
        match open(age) {
            Ok(file) => {
                let name = name_of(&file).map_err(ApiError::Io)?;
                let is_last = last == Some(&name);
                files.retain(|(other, _)| *other != name);
                files.push((name, file));
                vacant = None;
                if is_last {
                    break;
                }
            }
            Err(error) => match vacant.replace(error) {
                Some(first) if files.is_empty() => return Err(first),
                Some(_) => break,
                None => {}
            },
        }
    }
    Ok(files)
}

/// A deleted file's inode number is soon used again.
fn name_of(file: &File) -> io::Result<String> {
    let metadata = file.metadata()?;
    let born = metadata.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
    Ok(format!("{:x}.{:x}", metadata.ino(), born.unwrap_or_default().as_nanos()))
}

/// Returns where it stopped, and whether that is the end. A file that was truncated is read from its start.
fn read_from(mut file: File, offset: u64, data: &mut Vec<u8>) -> io::Result<(u64, bool)> {
    let start = file.seek(SeekFrom::Start(if offset > file.metadata()?.len() { 0 } else { offset }))?;
    let length = file.take(LONGEST_PIECE).read_to_end(data)? as u64;
    Ok((start + length, length < LONGEST_PIECE))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_tail_reaches_back_into_rotated_files() {
        let folder = tempfile::tempdir().unwrap();
        let at = |age: u32| folder.path().join(age.to_string());
        [(0, "de"), (1, "abc")].into_iter().for_each(|(age, text)| fs::write(at(age), text).unwrap());
        for (bytes, first_piece, follows_gap) in [(1, "e", true), (2, "de", true), (3, "c", true), (5, "abc", false)] {
            let piece = read_tail(|age| File::open(at(age)).map_err(ApiError::Io), bytes).unwrap();
            assert_eq!((piece.data.as_slice(), piece.follows_gap), (first_piece.as_bytes(), follows_gap));
        }
    }

    #[test]
    fn a_cursor_follows_its_file_and_tells_when_that_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let at = |age: u32| folder.path().join(age.to_string());
        let mut cursor = None::<String>;
        let mut next = || {
            let piece = read(|age| File::open(at(age)).map_err(ApiError::Io), cursor.as_deref()).unwrap();
            cursor = Some(piece.cursor);
            (String::from_utf8(piece.data).unwrap(), piece.is_at_end, piece.follows_gap)
        };
        fs::write(at(0), "a").unwrap();
        assert_eq!(next(), ("a".into(), true, false));

        fs::write(at(0), "ab").unwrap();
        fs::rename(at(0), at(2)).unwrap();
        fs::write(at(0), "c").unwrap();
        assert_eq!(next(), ("b".into(), false, false));
        assert_eq!(next(), ("c".into(), true, false));
        assert_eq!(next(), (String::new(), true, false));

        fs::write(at(1), "e").unwrap();
        [0, 2].into_iter().for_each(|age| fs::remove_file(at(age)).unwrap());
        assert_eq!(next(), ("e".into(), true, true));
    }
}
