//! Reading the files that people write, and files as parts.

use std::path::Path;

use anyhow::Context;
use errand::{AgentCard, Part, agent_url, card_file};
use url::Url;

/// A file's text, the same whether or not it was saved with a byte order mark and CRLF.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text =
        str::from_utf8(&bytes).ok().with_context(|| format!("cannot read {}: save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Where calls to an agent go: to its address, or to the interfaces in its card file. None if that cannot be told.
pub fn destinations(agent: &str) -> Vec<Url> {
    let Some(path) = card_file(agent) else { return agent_url(agent).into_iter().collect() };
    let card = read_text(&path).ok().and_then(|json| AgentCard::from_json(&json).ok()).unwrap_or_default();
    let urls = card.supported_interfaces.iter().map(|own| agent_url(own.url.trim()));
    urls.collect::<Result<_, _>>().unwrap_or_default()
}

/// A file part, named by the last component of `name` and typed by its extension.
pub fn file_part(name: &str, bytes: Vec<u8>) -> Part {
    let media_type = mime_guess::from_path(name).first_or_octet_stream();
    Part::raw(bytes).with_filename(name.rsplit('/').next().unwrap_or(name)).with_media_type(media_type.essence_str())
}

/// File systems allow 255 bytes, and a number may have to be added.
const LONGEST_NAME: usize = 200;

/// The sender's name for a file, without anything that a path or a shell's `*` would take for more than a name.
pub fn safe_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    // The end is kept, for the sake of the extension.
    let start = (last.len().saturating_sub(LONGEST_NAME)..).find(|at| last.is_char_boundary(*at)).unwrap_or_default();
    let name = sanitize_filename::sanitize(&last[start..]);
    match name.trim_start_matches(['.', '-', ' ']) {
        "" => "file".into(),
        name => name.into(),
    }
}
