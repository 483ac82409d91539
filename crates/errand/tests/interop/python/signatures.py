"""Verifies a card with the official SDK, and prints it signed by that. Usage: CARD KEY_SET PRIVATE_KEY ALGORITHM."""

import json
import sys

from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from google.protobuf.json_format import MessageToJson
from jwt import PyJWKSet

given, key_set, private_key, algorithm = sys.argv[1:]
card = parse_agent_card(json.loads(given))
create_signature_verifier(lambda kid, _: PyJWKSet.from_json(key_set)[kid], [algorithm])(card)
card.ClearField("signatures")
print(MessageToJson(create_agent_card_signer(private_key, {"alg": algorithm, "kid": "theirs", "typ": "JOSE"})(card)))
