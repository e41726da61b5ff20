/** The few lines with which a program joins the front page's room, in each language. */

import { token } from "./api.js";
import { byId, copyButton, html, show } from "./dom.js";
import { curl, highlighted, quoted } from "./home-code.js";

/**
 * @param {string} gateway
 * @param {string} room of characters that mean nothing in any of the languages
 * @returns {Record<string, {code: string, note: string}>}
 */
function examples(gateway, room) {
  const url = JSON.stringify(gateway);
  const rustClient = token
    ? `Client::builder()\n    .gateway(${url}).token("YOUR_TOKEN").build()`
    : `Client::new(${url})`;
  return {
    JavaScript: {
      note: 'Put it in a <script type="module"> on any page. There is nothing to install.',
      code: `import { Keyquay } from ${JSON.stringify(`${gateway}/keyquay.js`)};

const quay = new Keyquay(${url}${token ? ', { token: "YOUR_TOKEN" }' : ""});
const room = await quay.enterRoom("${room}", {
  state: { name: "JavaScript" },
});
await room.send("Ahoy from JavaScript");

// Who comes, who goes, and what they say.
for await (const event of room) {
  console.log(event);
}`,
    },
    Rust: {
      note: "It needs the crates keyquay-client, serde_json and tokio.",
      code: `use keyquay_client::Client;
use serde_json::json;

let client = ${rustClient}?;
let state = json!({ "name": "Rust" });
let room = client.enter_room("${room}", state).await?;
room.send("Ahoy from Rust").await?;

// Who comes, who goes, and what they say.
while let Some(event) = room.next().await {
    println!("{event:?}");
}`,
    },
    curl: {
      note: `Paste it into a terminal${token ? ", after setting KEYQUAY_TOKEN to your token" : ""}.`,
      code: `# Say something.
${curl} ${quoted(`${gateway}/v1/rooms/${room}`)} \\
  -d '{"data": "Ahoy from curl"}'

# Stay in the room, and hear the others, until Ctrl-C.
${curl} -N ${quoted(`${gateway}/v1/enter-room/${room}`)} \\
  -d '{"state": {"name": "curl"}}'`,
    },
  };
}

/**
 * @param {string} gateway
 * @param {string} room
 */
export function showExamples(gateway, room) {
  const choices = Object.entries(examples(gateway, room));
  const tabs = choices.map(([language], index) => {
    const tab = Object.assign(html("button", "", language), { role: "tab", id: `tab-${index}` });
    tab.setAttribute("aria-controls", "example");
    tab.addEventListener("click", () => choose(index));
    tab.addEventListener("keydown", ({ key }) => {
      const step = { ArrowLeft: choices.length - 1, ArrowRight: 1 }[key];
      if (step) choose((index + step) % choices.length).focus();
    });
    return tab;
  });

  /** @param {number} chosen */
  function choose(chosen) {
    for (const [index, tab] of tabs.entries()) {
      tab.setAttribute("aria-selected", `${index === chosen}`);
      tab.tabIndex = index === chosen ? 0 : -1;
    }
    const [, { code, note }] = choices[chosen];
    byId("example").setAttribute("aria-labelledby", tabs[chosen].id);
    byId("example").replaceChildren(highlighted(code));
    show("example-note", note);
    return tabs[chosen];
  }

  byId("languages").append(...tabs);
  byId("languages").after(copyButton(byId("example"), "the example"));
  choose(0);
}
