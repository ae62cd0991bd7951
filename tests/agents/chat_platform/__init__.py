"""A messaging service for Hermes's real gateway, made of files in the folder that CHAT_FOLDER names.

`in/N.json` is the Nth message to Hermes: a chat, a text and perhaps a document's content. What Hermes sends
is added to `out.jsonl`. The gateway stops when `in` is removed.
"""

import asyncio
import itertools
import json
import os
import signal
from pathlib import Path

from gateway.config import Platform
from gateway.platforms import base

NAME = "standin"


class Adapter(base.BasePlatformAdapter):
    def __init__(self, config):
        super().__init__(config=config, platform=Platform(NAME))
        self.folder = Path(os.environ["CHAT_FOLDER"])

    async def connect(self, **_):
        self._mark_connected()
        self.receiving = asyncio.create_task(self.receive())
        return True

    async def disconnect(self):
        self.receiving.cancel()

    async def receive(self):
        for number in itertools.count():
            file = self.folder / "in" / f"{number}.json"
            while not file.exists():
                if not file.parent.exists():
                    return os.kill(os.getpid(), signal.SIGINT)
                await asyncio.sleep(0.02)
            message = json.loads(file.read_text())
            source = self.build_source(chat_id=message["chat"], chat_type="dm", user_id=message["chat"])
            event = base.MessageEvent(text=message["text"], source=source, message_id=str(number))
            if document := message["document"]:
                event.message_type, event.media_types = base.MessageType.DOCUMENT, ["application/zip"]
                event.media_urls = [base.cache_document_from_bytes(document.encode(), "sent.zip")]
            await self.handle_message(event)

    def post(self, **message):
        with (self.folder / "out.jsonl").open("a") as out:
            out.write(json.dumps(message) + "\n")
        return base.SendResult(success=True, message_id="sent")

    async def send(self, chat_id, content, reply_to=None, metadata=None):
        return self.post(chat=chat_id, text=content)

    async def send_document(self, chat_id, file_path, **_):
        return self.post(chat=chat_id, text=f"{Path(file_path).name}: {Path(file_path).read_bytes().hex()}")

    async def _send_exec_approval_prompt(self, prompt):
        """Where later releases draw buttons. 0.19 never calls it, and posts its question as text."""
        text = f"```\n{prompt.command}\n```\n{prompt.description}\n/approve or /deny"
        return self.post(chat=prompt.chat_id, text=text)

    async def get_chat_info(self, chat_id):
        return {"name": chat_id, "type": "dm"}


def register(ctx):
    ctx.register_platform(name=NAME, label="Stand-in", adapter_factory=Adapter, check_fn=lambda: True)
