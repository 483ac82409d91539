"""Asks who it is, with a credential that the official SDK for 0.3 places by the card. Usage: URL SCHEME CREDENTIAL."""

import asyncio
import sys

from a2a.client import ClientFactory, create_text_message_object
from a2a.client.auth import AuthInterceptor, CredentialService

url, scheme, credential = sys.argv[1:]


class One(CredentialService):
    async def get_credentials(self, security_scheme_name, context):
        return credential if security_scheme_name == scheme else None


async def main():
    client = await ClientFactory.connect(url, interceptors=[AuthInterceptor(One())])
    async for message in client.send_message(create_text_message_object(content="who")):
        print(message.parts[0].root.text)


asyncio.run(main())
