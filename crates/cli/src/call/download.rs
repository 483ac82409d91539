//! Saving what an agent has given, under safe names and without overwriting.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use errand::{Content, Part, Task, model::ArtifactId};

use crate::file::safe_name;

/// The parts, with the chunks of one file as one: those that follow in an artifact and have no other name.
pub fn joined(parts: Vec<(Option<ArtifactId>, Part)>) -> Vec<Part> {
    let continues = |(of, first): &(Option<ArtifactId>, Part), (next_of, next): &(Option<ArtifactId>, Part)| {
        let is_same_kind = matches!(
            (&first.content, &next.content),
            (Content::Raw(_), Content::Raw(_)) | (Content::Text(_), Content::Text(_))
        );
        is_same_kind && of.is_some() && of == next_of && (&first.filename, &first.media_type) == (&next.filename, &next.media_type)
            // Two images without names are two files.
            && (first.filename.is_some() || first.as_text().is_some())
    };
    let join = |chunks: &[(_, Part)]| {
        let content = match &chunks[0].1.content {
            only if chunks.len() == 1 => only.clone(),
            Content::Text(_) => Content::Text(chunks.iter().filter_map(|(_, part)| part.as_text()).collect()),
            _ => Content::Raw(
                chunks
                    .iter()
                    .filter_map(|(_, part)| part.as_raw())
                    .map(|bytes| &bytes[..])
                    .collect::<Vec<_>>()
                    .concat()
                    .into(),
            ),
        };
        Part { content, ..chunks[0].1.clone() }
    };
    parts.chunk_by(continues).map(join).collect()
}

/// Saves a part under its own name, or else under `name`. A URL is saved as the text that it is, and never fetched.
pub fn save(directory: &Path, part: &Part, name: Option<&str>) -> anyhow::Result<PathBuf> {
    let guessed =
        part.media_type.as_deref().and_then(|own| mime_guess::get_mime_extensions_str(own)).unwrap_or_default();
    let subtype = part.media_type.as_deref().and_then(|own| own.split('/').nth(1));
    let (bytes, extension): (&[u8], _) = match &part.content {
        Content::Text(text) => (text.as_bytes(), "txt"),
        Content::Data(data) => (data.as_str().as_bytes(), "json"),
        Content::Url(url) => (url.as_bytes(), "url"),
        Content::Raw(bytes) => (
            bytes,
            guessed
                .iter()
                .find(|own| Some(**own) == subtype)
                .or(guessed.first().filter(|_| guessed.len() < 5))
                .unwrap_or(&"bin"),
        ),
    };
    let mut name = PathBuf::from(safe_name(part.filename.as_deref().or(name).unwrap_or_default()));
    if name.extension().is_none() && part.filename.is_none() || extension == "url" {
        name.as_mut_os_string().push(format!(".{extension}"));
    }
    let (stem, end) = (
        name.file_stem().unwrap_or_default().display(),
        name.extension().map(|own| format!(".{}", own.display())).unwrap_or_default(),
    );
    let create = || {
        fs::create_dir_all(directory)?;
        for path in [directory.join(&name)]
            .into_iter()
            .chain((2..).map(|number| directory.join(format!("{stem}-{number}{end}"))))
        {
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => return file?.write_all(bytes).map(|()| path),
            }
        }
        unreachable!("there is no end to the numbers")
    };
    create().with_context(|| format!("cannot save to {}", directory.display()))
}

/// Saves every part of every artifact.
pub fn save_all(directory: &Path, task: Task) -> anyhow::Result<Vec<PathBuf>> {
    let mut saved = Vec::new();
    for artifact in task.artifacts {
        for part in joined(artifact.parts.into_iter().map(|part| (Some(artifact.artifact_id.clone()), part)).collect())
        {
            saved.push(save(directory, &part, artifact.name.as_deref().or(Some("artifact")))?);
        }
    }
    Ok(saved)
}
