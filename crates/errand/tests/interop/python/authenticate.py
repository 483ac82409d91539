"""Asks who it is, with a credential that the official SDK places by the card. Usage: URL SCHEME CREDENTIAL."""

import asyncio
import sys

from a2a.client import create_client
from a2a.client.auth import AuthInterceptor, CredentialService
from a2a.helpers.proto_helpers import new_text_message
from a2a.types import Role, SendMessageRequest

url, scheme, credential = sys.argv[1:]


class One(CredentialService):
    async def get_credentials(self, security_scheme_name, context):
        return credential if security_scheme_name == scheme else None


async def main():
    client = await create_client(url, interceptors=[AuthInterceptor(One())])
    async for event in client.send_message(SendMessageRequest(message=new_text_message("who", role=Role.ROLE_USER))):
        print(event.message.parts[0].text)


asyncio.run(main())
