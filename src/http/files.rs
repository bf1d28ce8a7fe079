//! `/files`: sandboxes, and the daemon's own log.

use std::io::Read;
use std::path::Path;

use actix_web::http::header;
use actix_web::{HttpResponse, mime};
use bytes::Bytes;
use futures::stream;
use protocol::authorization::Action;
use protocol::v1::FileInfo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::exchange::{self, Exchange};
use super::routes::Outcome;
use crate::api::{Answer, ApiError, Daemon};

const DOWNLOAD_CHUNK: u64 = 256 << 10;

#[derive(Deserialize)]
struct FileQuery {
    path: String,
    /// -1, like none, asks only for the size.
    offset: Option<i64>,
    length: Option<i64>,
}

pub async fn read(api: &impl Daemon, exchange: Exchange) -> Outcome {
    let FileQuery { path, offset, length } = exchange.query()?;
    if [offset, length].into_iter().flatten().any(|number| number < -1) {
        return Err(ApiError::invalid("'offset' and 'length' must not be less than -1").into());
    }
    let [offset, length] = [offset, length].map(|number| number.and_then(|number| u64::try_from(number).ok()));
    let file = api.file(&exchange.caller, &path).await?;
    exchange::json(Answer::work(move || {
        let read = file.read(offset.unwrap_or(u64::MAX), length)?;
        Ok(json!({"data": String::from_utf8_lossy(&read.data), "offset": offset.unwrap_or(u64::MAX).min(read.size)}))
    }))
    .await
}

pub async fn browse(api: &impl Daemon, exchange: Exchange) -> Outcome {
    let describe = |file: FileInfo| {
        let mtime = file.mtime.map(|time| (time.nanoseconds / 1_000_000_000) as f64);
        let mode = mode_text(file.mode());
        json!({"path": file.path, "nlink": file.nlink, "size": file.size, "mtime": mtime, "mode": mode, "uid": file.uid, "gid": file.gid})
    };
    let folder = api.file(&exchange.caller, &exchange.query::<FileQuery>()?.path).await?;
    exchange::json(Answer::work(move || Ok(folder.list()?.into_iter().map(describe).collect::<Value>()))).await
}

/// As `ls -l` writes it.
fn mode_text(mode: u32) -> String {
    let kind = "?pc?d?b?-?l?s???".chars().nth((mode >> 12 & 0xf) as usize);
    let rights = "rwxrwxrwx".chars().enumerate().map(|(at, right)| if mode & (0o400 >> at) == 0 { '-' } else { right });
    kind.into_iter().chain(rights).collect()
}

/// Always as an attachment: a task's file must never be shown as one of our pages.
pub async fn download(api: &impl Daemon, exchange: Exchange) -> Outcome {
    let path = exchange.query::<FileQuery>()?.path;
    let file = api.file(&exchange.caller, &path).await?;
    let chunks = stream::try_unfold(process::blocking(move || file.open()).await?, |file| {
        process::blocking(move || {
            let mut chunk = Vec::new();
            (&file)
                .take(DOWNLOAD_CHUNK)
                .read_to_end(&mut chunk)
                .map(|length| (length > 0).then(|| (Bytes::from(chunk), file)))
        })
    });
    let name = Path::new(&path)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric() && !"+-._~".contains(c), "_");
    let mut response = HttpResponse::Ok();
    response.content_type(mime::APPLICATION_OCTET_STREAM);
    Ok(response.insert_header((header::CONTENT_DISPOSITION, format!("attachment; filename={name}"))).streaming(chunks))
}

/// Each name under which something is served, and where that is.
pub async fn names<A: Daemon>(api: &A, exchange: Exchange) -> Outcome {
    let mut names = api.sandboxes(&exchange.caller).await?;
    let log = api.settings().log_file.clone().filter(|_| api.approver(&exchange.caller).may(Action::AccessLog));
    names.extend(log.map(|log| (A::LOG.into(), log)));
    let text = |path: &Path| path.to_string_lossy().into_owned();
    exchange::json(Answer::work(move || {
        Ok(names.iter().map(|(name, path)| (text(name), text(path))).collect::<Value>())
    }))
    .await
}
