//! Parts: the pieces of content in messages and artifacts.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeMap};

use crate::{Json, Metadata, encode::Base64, protojson::exactly_one};

/// One piece of content.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    /// The content itself.
    pub content: Content,
    /// Anything else about it.
    pub metadata: Option<Metadata>,
    /// A name for the content as a file. It comes from the sender, so it is not safe to use as a path.
    pub filename: Option<String>,
    /// The media type, such as `image/png`.
    pub media_type: Option<String>,
}

/// The four kinds of content.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// Text.
    Text(String),
    /// A file's bytes.
    Raw(Bytes),
    /// Where a file can be fetched.
    Url(String),
    /// Any JSON value, `null` included.
    Data(Json),
}

impl Part {
    /// A text part.
    pub fn text(text: impl Into<String>) -> Self {
        Content::Text(text.into()).into()
    }

    /// A file, by its bytes.
    pub fn raw(bytes: impl Into<Bytes>) -> Self {
        Content::Raw(bytes.into()).into()
    }

    /// A file, by its address.
    pub fn url(url: impl Into<String>) -> Self {
        Content::Url(url.into()).into()
    }

    /// A data part, from a [`Json`] or a `serde_json::Value`.
    pub fn data(data: impl Into<Json>) -> Self {
        Content::Data(data.into()).into()
    }

    /// Sets the file name.
    pub fn with_filename(self, filename: impl Into<String>) -> Self {
        Self { filename: Some(filename.into()), ..self }
    }

    /// Sets the media type.
    pub fn with_media_type(self, media_type: impl Into<String>) -> Self {
        Self { media_type: Some(media_type.into()), ..self }
    }

    /// The text, if this is a text part.
    pub fn as_text(&self) -> Option<&str> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    /// The bytes, if this is a raw part.
    pub fn as_raw(&self) -> Option<&Bytes> {
        if let Content::Raw(bytes) = &self.content { Some(bytes) } else { None }
    }

    /// The JSON, if this is a data part.
    pub fn as_data(&self) -> Option<&Json> {
        if let Content::Data(data) = &self.content { Some(data) } else { None }
    }
}

impl From<Content> for Part {
    fn from(content: Content) -> Self {
        Self { content, metadata: None, filename: None, media_type: None }
    }
}

/// Content in any handy form: text, one [`Part`], or several.
#[derive(Clone, Debug)]
pub struct Parts(pub Vec<Part>);

impl From<&str> for Parts {
    fn from(text: &str) -> Self {
        Part::text(text).into()
    }
}

impl From<String> for Parts {
    fn from(text: String) -> Self {
        Part::text(text).into()
    }
}

impl From<&String> for Parts {
    fn from(text: &String) -> Self {
        Part::text(text).into()
    }
}

impl From<Part> for Parts {
    fn from(part: Part) -> Self {
        Self(vec![part])
    }
}

impl From<Vec<Part>> for Parts {
    fn from(parts: Vec<Part>) -> Self {
        Self(parts)
    }
}

impl<const N: usize> From<[Part; N]> for Parts {
    fn from(parts: [Part; N]) -> Self {
        Self(parts.into())
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match &self.content {
            Content::Text(text) => map.serialize_entry("text", text)?,
            Content::Raw(bytes) => map.serialize_entry("raw", &Base64(bytes.clone()))?,
            Content::Url(url) => map.serialize_entry("url", url)?,
            Content::Data(data) => map.serialize_entry("data", data)?,
        }
        if let Some(metadata) = &self.metadata {
            map.serialize_entry("metadata", metadata)?;
        }
        if let Some(filename) = &self.filename {
            map.serialize_entry("filename", filename)?;
        }
        if let Some(media_type) = &self.media_type {
            map.serialize_entry("mediaType", media_type)?;
        }
        map.end()
    }
}

message! {
    /// A part as it is on the wire, where the oneof's cases stand beside the other fields.
    struct WirePart {
        text: Option<String> = "text",
        raw: Option<Base64> = "raw",
        url: Option<String> = "url",
        data: Option<Json> = "data" via present,
        metadata: Option<Metadata> = "metadata",
        filename: Option<String> = "filename" via non_default,
        media_type: Option<String> = "mediaType" via non_default,
    }
}

impl<'de> Deserialize<'de> for Part {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let WirePart { text, raw, url, data, metadata, filename, media_type } = WirePart::deserialize(deserializer)?;
        // Beside other content, `"data": null` comes from a writer that spells out every absent field.
        let no_data = data.as_ref().is_none_or(|data| data.as_str() == "null");
        let content = match (text, raw, url, data) {
            (Some(text), None, None, _) if no_data => Content::Text(text),
            (None, Some(raw), None, _) if no_data => Content::Raw(raw.0),
            (None, None, Some(url), _) if no_data => Content::Url(url),
            (None, None, None, Some(data)) => Content::Data(data),
            _ => return Err(exactly_one(&["text", "raw", "url", "data"])),
        };
        Ok(Self { content, metadata, filename, media_type })
    }
}
