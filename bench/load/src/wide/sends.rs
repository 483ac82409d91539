//! Blocking sends, with other contents, settings and credentials than the core ones.

use std::{cell::Cell, iter::successors};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use super::scatter;
use crate::basic;
use crate::client::{Artifact, Conn, Part, Result, Status, Task, message_id};
use crate::meter::{Bench, MANY};
use crate::payload::{Payload, check, sentence, turns};

/// Bytes that do not compress.
pub fn noise(length: usize) -> Payload {
    let words = successors(Some(0x9e37_79b9_7f4a_7c15), |&state| Some(scatter(state)));
    let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).take(length).collect();
    Payload::new(json!({"raw": BASE64_STANDARD.encode(bytes)}))
}

/// About `length` bytes of JSON in ASCII alone, as Python's `json.dumps` writes it.
pub fn escapes(length: usize) -> Payload {
    const LINES: [&str; 5] = [
        "Она спросила: \"Где отчёт за март?\"\n",
        "会議は\"午後三時\"からです。\r\n",
        "\tGröße geändert: \"C:\\Büro\\Übersicht.txt\"\n",
        "قال: \"وصلت الشحنة\" 📦\n",
        "Η \"απάντηση\" ήρθε, ¿verdad? 🙂\n",
    ];
    let mut text = String::new();
    for (number, line) in LINES.iter().cycle().enumerate() {
        let quoted = json!(format!("{number}. {line}")).to_string();
        for unit in quoted[1..quoted.len() - 1].encode_utf16() {
            match u8::try_from(unit) {
                Ok(ascii @ ..128) => text.push(ascii.into()),
                _ => text += &format!("\\u{unit:04x}"),
            }
        }
        if text.len() >= length {
            break;
        }
    }
    let part = format!(r#"{{"text":"{text}"}}"#);
    let expected = serde_json::from_str(&part).unwrap();
    Payload(part, expected)
}

/// The protocol lets a server give less history than it has, so one that gives none is noted and not failed.
pub async fn with_history(bench: &Bench) -> Value {
    #[derive(Deserialize)]
    struct Reply {
        task: Whole,
    }
    #[derive(Deserialize)]
    struct Whole {
        id: String,
        status: Status,
        artifacts: Vec<Artifact>,
        #[serde(default)]
        history: Vec<Message>,
    }
    #[derive(Deserialize)]
    struct Message {
        parts: Vec<Part>,
    }

    let (text, without) = (Payload::text(&sentence(bench.scale)), Cell::new(false));
    let op = async |conn: &mut Conn| {
        let params =
            format!(r#"{{"message":{{"role":"ROLE_USER","messageId":"{}","parts":[{}]}}}}"#, message_id(), text.0);
        let Whole { id, status, artifacts, history } = conn.rpc::<Reply>("SendMessage", &params).await?.task;
        text.echoed(Some(Task { id, status, artifacts }))?;
        without.set(without.get() || history.is_empty());
        check(history.first().is_none_or(|sent| sent.parts == std::slice::from_ref(&text.1)), || "wrong history".into())
    };
    let mut result = bench.measure(64, MANY, op).await;
    if without.get() {
        result["note"] = "its replies had no history".into();
    }
    result
}

pub async fn in_0_3(bench: &Bench) -> Value {
    let text = Payload::new(json!({"kind": "text", "text": sentence(bench.scale)}));
    let op = async |conn: &mut Conn| {
        let head = r#"{"configuration":{"blocking":true,"historyLength":0},"message":{"kind":"message","role":"user""#;
        let params = [head, r#","messageId":""#, &message_id(), r#"","parts":["#, &text.0, "]}}"].concat();
        let task: Task = conn.rpc("message/send", &params).await?;
        let same = matches!(&task.artifacts[..], [only] if only.parts == std::slice::from_ref(&text.1));
        check(same && task.status.state == "completed", || format!("{}, echoed: {same}", task.status.state))
    };
    bench.measure(64, MANY, op).await
}

/// Sends with the token in `BENCH_TOKEN`, once the server has shown that it checks tokens.
pub async fn with_token(mut bench: Bench) -> Result<Value> {
    let (token, text) = (std::env::var("BENCH_TOKEN")?, Payload::text(&sentence(bench.scale)));
    let (claims, signature) = token.rsplit_once('.').ok_or("BENCH_TOKEN is not a JWT")?;
    let (r, s) = signature.split_at(signature.len() / 2);
    let missigned = format!("Bearer {claims}.{}{s}", r.chars().rev().collect::<String>());
    for wrong in [None, Some(missigned)] {
        bench.endpoint.authorization = wrong;
        let taken = text.send(&mut Conn::open(&bench.endpoint).await?).await.is_ok();
        check(!taken, || "a call without a valid token was served".into())?;
    }
    bench.endpoint.authorization = Some(format!("Bearer {token}"));
    Ok(basic::send(&bench, 64, MANY, &text).await)
}

/// Only whole tasks count, so that late turns weigh the same on a slow server as on a fast one.
pub async fn in_turns(bench: &Bench) -> Value {
    let count = bench.scaled(200).max(2);
    bench.run(8, bench.warm_up, MANY, 1, &async |conn| turns(conn, 10).await).await;
    bench.run(8, bench.seconds, MANY, count, &async |conn| turns(conn, count).await).await
}
