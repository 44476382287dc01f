// Each SDK as an agent: `ask(prompt, { stream, tools, signal, onText })`. With tools, the tool calls a model too.
const MODEL = "gpt-4.1-mini";
const CLAUDE = "claude-sonnet-4-5";
const GEMINI = "gemini-2.5-flash";
const SCHEMA = { type: "object", properties: { query: { type: "string" } }, required: ["query"] };
const url = process.env.PROVIDER_URL;
const apiKey = "none";

async function drain(stream, onText) {
  for await (const _ of stream) onText?.();
}

async function vercel(load) {
  const [{ generateText, streamText, stepCountIs, tool }, { z }] = [await load("ai"), await load("zod")];
  const openai = (await load("@ai-sdk/openai")).createOpenAI({ baseURL: `${url}/v1`, apiKey });
  const anthropic = (await load("@ai-sdk/anthropic")).createAnthropic({ baseURL: `${url}/v1`, apiKey });
  const google = (await load("@ai-sdk/google")).createGoogleGenerativeAI({ baseURL: `${url}/v1beta`, apiKey });
  const look = tool({
    inputSchema: z.object({ query: z.string() }),
    execute: async ({ query }) => (await generateText({ model: google(GEMINI), prompt: query })).text,
  });
  return async (prompt, { stream, tools, signal, onText }) => {
    const model = stream ? anthropic(CLAUDE) : openai(MODEL);
    const asked = { model, prompt, tools: tools && { look }, stopWhen: stepCountIs(5), abortSignal: signal };
    await (stream ? drain(streamText({ ...asked, onError() {} }).textStream, onText) : generateText(asked));
  };
}

async function openai(load) {
  const client = new (await load("openai")).OpenAI({ baseURL: `${url}/v1`, apiKey });
  const look = async (text) => (await client.responses.create({ model: MODEL, input: text })).output_text;
  return async (prompt, { stream, tools, signal, onText }) => {
    const asked = { model: MODEL, messages: [{ role: "user", content: prompt }] };
    if (stream) Object.assign(asked, { stream, stream_options: { include_usage: true } });
    if (tools) {
      asked.tools = [{ type: "function", function: { name: "look", parameters: SCHEMA, function: look } }];
      return client.chat.completions.runTools(asked).done();
    }
    const reply = await client.chat.completions.create(asked, { signal });
    if (stream) await drain(reply, onText);
  };
}

async function anthropic(load) {
  const client = new (await load("@anthropic-ai/sdk")).Anthropic({ baseURL: url, apiKey });
  const request = (content) => ({ model: CLAUDE, max_tokens: 99, messages: [{ role: "user", content }] });
  const run = async ({ query }) => (await client.messages.create(request(query))) && query;
  return async (prompt, { stream, tools, signal, onText }) => {
    if (tools) {
      const look = { name: "look", input_schema: SCHEMA, run, parse: (input) => input };
      return client.beta.messages.toolRunner({ ...request(prompt), stream, tools: [look] }).runUntilDone();
    }
    if (stream) await drain(client.messages.stream(request(prompt), { signal }), onText);
    else await client.messages.create(request(prompt), { signal });
  };
}

async function google(load) {
  const httpOptions = { baseUrl: url, retryOptions: { attempts: 3 } };
  const { models } = new (await load("@google/genai")).GoogleGenAI({ apiKey, httpOptions });
  const look = {
    tool: async () => ({ functionDeclarations: [{ name: "look", parametersJsonSchema: SCHEMA }] }),
    async callTool([{ args }]) {
      const { text } = await models.generateContent({ model: GEMINI, contents: args.query });
      return [{ functionResponse: { name: "look", response: { text } } }];
    },
  };
  return async (contents, { stream, tools, signal, onText }) => {
    const asked = { model: GEMINI, contents, config: { abortSignal: signal, tools: tools && [look] } };
    await (stream ? drain(await models.generateContentStream(asked), onText) : models.generateContent(asked));
  };
}

async function agents(load) {
  const [sdk, { OpenAI }, { z }] = [await load("@openai/agents"), await load("openai"), await load("zod")];
  sdk.setTracingDisabled(true);
  const model = new sdk.OpenAIResponsesModel(new OpenAI({ baseURL: `${url}/v1`, apiKey }), MODEL);
  const execute = async ({ query }) => (await sdk.run(new sdk.Agent({ name: "b", model }), query)).finalOutput;
  const look = sdk.tool({ name: "look", description: "", parameters: z.object({ query: z.string() }), execute });
  return async (prompt, { stream, tools, signal, onText }) => {
    const agent = new sdk.Agent({ name: "a", model, tools: tools ? [look] : [] });
    const result = await sdk.run(agent, prompt, { stream, signal });
    if (stream) await Promise.all([drain(result, onText), result.completed]);
  };
}

async function langchain(load) {
  const [{ ChatOpenAI }, { ChatAnthropic }] = [await load("@langchain/openai"), await load("@langchain/anthropic")];
  // One request at a time, so concurrent turns wait in its queue.
  const chat = new ChatOpenAI({ model: MODEL, apiKey, configuration: { baseURL: `${url}/v1` }, maxConcurrency: 1 });
  const inner = new ChatAnthropic({ model: CLAUDE, apiKey, anthropicApiUrl: url });
  const look = (await load("@langchain/core/tools")).tool(async ({ query }) => (await inner.invoke(query)).text, {
    name: "look",
    schema: SCHEMA,
  });
  return async (prompt, { stream, tools, signal, onText }) => {
    const [model, messages] = [tools ? chat.bindTools([look]) : chat, [{ role: "user", content: prompt }]];
    for (;;) {
      let reply;
      if (!stream) reply = await model.invoke(messages, { signal });
      else {
        for await (const chunk of await model.stream(messages, { signal })) {
          reply = reply?.concat(chunk) ?? chunk;
          onText?.();
        }
      }
      if (!reply.tool_calls?.length) return;
      messages.push(reply, await look.invoke(reply.tool_calls[0]));
    }
  };
}

module.exports = { vercel, openai, anthropic, google, agents, langchain };
