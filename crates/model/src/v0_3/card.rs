//! Cards that both versions can read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{AgentCard, AgentInterface, Binding, Error, SecurityRequirement, SecurityScheme, from_json, same_version};

/// Each kind of security scheme: its case in 1.0, and its `type` in 0.3.
const SCHEMES: [(&str, &str); 5] = [
    ("apiKeySecurityScheme", "apiKey"),
    ("httpAuthSecurityScheme", "http"),
    ("oauth2SecurityScheme", "oauth2"),
    ("openIdConnectSecurityScheme", "openIdConnect"),
    ("mtlsSecurityScheme", "mutualTLS"),
];

/// The card with 0.3's fields beside 1.0's, if it lists a 0.3 interface. Each version ignores the other's.
pub fn write_card(card: &AgentCard) -> Option<Value> {
    let interface = card.supported_interfaces.iter().find(|own| same_version(&own.protocol_version, super::VERSION))?;
    let mut json = json!(card);
    json["url"] = json!(interface.url);
    json["preferredTransport"] = json!(interface.protocol_binding);
    json["protocolVersion"] = json!("0.3.0");
    if card.capabilities.extended_agent_card == Some(true) {
        json["supportsAuthenticatedExtendedCard"] = json!(true);
    }
    let add_security = |json: &mut Value, requirements: &[SecurityRequirement]| {
        if !requirements.is_empty() {
            json["security"] = requirements.iter().map(|requirement| json!(requirement.schemes)).collect();
        }
    };
    add_security(&mut json, &card.security_requirements);
    (0..).zip(&card.skills).for_each(|(at, skill)| add_security(&mut json["skills"][at], &skill.security_requirements));
    for name in card.security_schemes.keys() {
        let scheme = &mut json["securitySchemes"][name];
        let Some((case, kind)) = SCHEMES.iter().find(|(case, _)| scheme.get(case).is_some()) else { continue };
        for (field, value) in scheme[case].as_object().cloned().unwrap_or_default() {
            scheme[if field == "location" { "in" } else { &field }] = value;
        }
        scheme["type"] = json!(kind);
    }
    Some(json)
}

message! {
    struct OldCard {
        url: Option<String> = "url",
        preferred_transport: Option<String> = "preferredTransport",
        protocol_version: String = "protocolVersion",
        additional_interfaces: Vec<OldInterface> = "additionalInterfaces",
        supports_authenticated_extended_card: Option<bool> = "supportsAuthenticatedExtendedCard",
        security: Vec<SecurityRequirement> = "security",
        security_schemes: BTreeMap<String, Map<String, Value>> = "securitySchemes",
        skills: Vec<OldSkill> = "skills",
    }

    struct OldInterface {
        url: String = "url",
        transport: String = "transport",
    }

    struct OldSkill {
        security: Vec<SecurityRequirement> = "security",
    }
}

/// Fills what the card's 1.0 fields leave empty from the 0.3 fields of the same JSON.
pub(crate) fn upgrade(card: &mut AgentCard, json: &str) -> Result<(), Error> {
    let old: OldCard = from_json(json)?;
    if let Some(url) = old.url.filter(|_| card.supported_interfaces.is_empty()) {
        // 0.2's JSON-RPC is 0.3's in all that a client uses.
        let is_older = old.protocol_version.is_empty() || old.protocol_version.starts_with("0.");
        let version = if is_older { super::VERSION } else { &old.protocol_version };
        let main = OldInterface { url, transport: old.preferred_transport.unwrap_or(Binding::JsonRpc.to_string()) };
        for OldInterface { url, transport } in
            [main.clone()].into_iter().chain(old.additional_interfaces.into_iter().filter(|own| *own != main))
        {
            let interface =
                AgentInterface { url, protocol_binding: transport, tenant: None, protocol_version: version.into() };
            card.supported_interfaces.push(interface);
        }
    }
    card.capabilities.extended_agent_card =
        card.capabilities.extended_agent_card.or(old.supports_authenticated_extended_card);
    let skills =
        card.skills.iter_mut().zip(old.skills).map(|(skill, old)| (&mut skill.security_requirements, old.security));
    for (requirements, older) in skills.chain([(&mut card.security_requirements, old.security)]) {
        if requirements.is_empty() {
            *requirements = older;
        }
    }
    for (name, mut fields) in old.security_schemes {
        let case = SCHEMES.iter().find(|(_, kind)| fields.get("type").is_some_and(|own| own == kind));
        if let (Some((case, _)), Some(scheme @ SecurityScheme::Unknown)) = (case, card.security_schemes.get_mut(&name))
        {
            fields.extend(fields.get("in").cloned().map(|location| ("location".into(), location)));
            // 1.0 has room for one flow, so the best of 0.3's is kept.
            if let Some(Value::Object(flows)) = fields.get_mut("flows") {
                let ranked = ["authorizationCode", "clientCredentials", "deviceCode", "implicit", "password"];
                let best = ranked.into_iter().find(|flow| flows.get(*flow).is_some_and(Value::is_object));
                flows.retain(|flow, _| Some(&**flow) == best);
            }
            let read = SecurityScheme::deserialize(json!({*case: fields}));
            *scheme = read.map_err(|error| Error::invalid(format!("securitySchemes.{name}"), error))?;
        }
    }
    Ok(())
}
