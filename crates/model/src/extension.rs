//! Typed access to what an extension puts in metadata and in cards (§4.6.2).

use serde::{Serialize, de::DeserializeOwned};

use crate::{
    AgentCard, Artifact, Error, Json, Message, Metadata, Part, SendMessageRequest, Task, TaskArtifactUpdateEvent,
    TaskStatus, TaskStatusUpdateEvent, from_json,
};

/// An extension's data. It stands in metadata under the extension's URI, and in a card as its `params`.
pub trait ExtensionData: Serialize + DeserializeOwned {
    /// Names the extension and its version.
    const URI: &'static str;
}

/// What can carry an extension's data.
pub trait Extensible {
    /// The JSON that it has for the extension with this URI.
    fn extension_json(&self, uri: &str) -> Option<Json>;

    /// The extension's data, if it has any. It is an error, which names the field, if that is not a `T`.
    fn extension_data<T: ExtensionData>(&self) -> Result<Option<T>, Error> {
        let read = |json: Json| from_json(json.as_str()).map_err(|error| Error::invalid(T::URI, error));
        self.extension_json(T::URI).map(read).transpose()
    }
}

macro_rules! by_metadata {
    ($($carrier:ty),*) => {$(
        impl Extensible for $carrier {
            fn extension_json(&self, uri: &str) -> Option<Json> {
                self.metadata.as_ref()?.get(uri)
            }
        }
    )*};
}

by_metadata!(Artifact, Message, Part, SendMessageRequest, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent);

/// A sub-state is in the status's message, and so lasts as long as the status.
impl Extensible for TaskStatus {
    fn extension_json(&self, uri: &str) -> Option<Json> {
        self.message.as_ref()?.extension_json(uri)
    }
}

impl Extensible for AgentCard {
    fn extension_json(&self, uri: &str) -> Option<Json> {
        Some(self.capabilities.extensions.iter().find(|own| own.uri == uri)?.params.as_ref()?.as_json().clone())
    }
}

fn attach<T: ExtensionData>(metadata: &mut Option<Metadata>, extensions: &mut Vec<String>, data: &T) {
    *metadata = Some(metadata.take().unwrap_or_default().with(T::URI, data));
    if !extensions.iter().any(|uri| uri == T::URI) {
        extensions.push(T::URI.into());
    }
}

impl Message {
    /// Puts an extension's data in the metadata, and lists the extension.
    pub fn with_extension_data<T: ExtensionData>(mut self, data: &T) -> Self {
        attach(&mut self.metadata, &mut self.extensions, data);
        self
    }
}

impl Artifact {
    /// Puts an extension's data in the metadata, and lists the extension.
    pub fn with_extension_data<T: ExtensionData>(mut self, data: &T) -> Self {
        attach(&mut self.metadata, &mut self.extensions, data);
        self
    }
}
