// Drives the makers' own clients for test_front_ends.py: one JSON command in, one result out.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.env.RUNWEAVE_TEST_CLIENTS}/`);
const { HttpAgent } = require("@ag-ui/client");
const ai = require("ai");

function agUi({ url, headers, id }) {
  const agent = new HttpAgent({ url: `${url}/ag-ui/support`, headers, threadId: id });
  async function run(parameters) {
    const events = [];
    let error = null;
    await agent
      .runAgent(parameters, { onEvent: ({ event }) => void events.push(event) })
      .catch((thrown) => (error = thrown.message));
    return { events, error, messages: agent.messages, interrupts: agent.pendingInterrupts };
  }
  return {
    run,
    say({ text, ...parameters }) {
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content: text });
      return run(parameters);
    },
    remember: ({ messages }) => agent.addMessages(messages),
  };
}

function aiSdk({ url, headers, id }) {
  let last, finished = () => {};
  // Without a framework, as `useChat` does it with one.
  const chat = new (class extends ai.AbstractChat {})({
    id,
    transport: new ai.DefaultChatTransport({
      api: `${url}/ai-sdk/support`,
      headers,
      async fetch(...request) {
        const response = await fetch(...request);
        last = response.clone().text().catch(() => "");
        return response;
      },
    }),
    sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: () => finished(),
    state: {
      status: "ready",
      messages: [],
      pushMessage(message) { this.messages = [...this.messages, structuredClone(message)]; },
      popMessage() { this.messages = this.messages.slice(0, -1); },
      replaceMessage(at, message) { this.messages = this.messages.with(at, structuredClone(message)); },
      snapshot: (thing) => structuredClone(thing),
    },
  });
  async function after(work) {
    await work;
    return { messages: chat.messages, error: chat.error?.message ?? null, wire: await last };
  }
  return {
    say: ({ text }) => after(chat.sendMessage({ text })),
    approve(response) {
      const done = new Promise((resolve) => (finished = resolve));
      return after(chat.addToolApprovalResponse(response).then(() => done));
    },
    approveOnly: (response) => chat.addToolApprovalResponse(response),
    approveEarlier: (response) =>
      after(chat.addToolApprovalResponse(response).then(() => chat.sendMessage())),
    resume: () => after(chat.resumeStream()),
    regenerate: () => after(chat.regenerate()),
    remember: ({ messages }) => void (chat.messages = [...chat.messages, ...messages]),
  };
}

const clients = {};
for await (const line of createInterface({ input: process.stdin })) {
  const { client, command, ...options } = JSON.parse(line);
  const make = { agUi, aiSdk }[command];
  const result = make ? void (clients[client] = make(options)) : await clients[client][command](options);
  console.log(JSON.stringify(result ?? null));
}
