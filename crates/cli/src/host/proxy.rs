//! An existing A2A agent behind this server.

use std::time::Duration;

use anyhow::Context;
use errand::{AgentCard, AgentSkill, Delegate, model::AgentCapabilities};

pub const CARD_INTERVAL: Duration = Duration::from_secs(60);

pub struct ProxyAgent(pub Delegate);

impl ProxyAgent {
    /// The upstream's card, less all that is about reaching it.
    pub async fn card(&self) -> anyhow::Result<AgentCard> {
        let remedy = "cannot use the upstream agent; start it, or correct `proxy`";
        let card = self.0.client().await.context(remedy)?.card().clone();
        let open = |skill: AgentSkill| AgentSkill { security_requirements: Vec::new(), ..skill };
        // errand's own extensions are about the server that declares them.
        let extensions = card.capabilities.extensions.into_iter().filter(|own| !own.uri.starts_with("urn:errand:"));
        Ok(AgentCard {
            skills: card.skills.into_iter().map(open).collect(),
            capabilities: AgentCapabilities {
                extensions: extensions.filter(|own| !own.uri.is_empty()).collect(),
                ..Default::default()
            },
            provider: card.provider.filter(|provider| !provider.url.is_empty() && !provider.organization.is_empty()),
            security_schemes: Default::default(),
            security_requirements: Vec::new(),
            ..card
        })
    }
}
