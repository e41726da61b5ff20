import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

const PAGES = "server/src/pages/**/*.js";

export default [
  { ignores: ["**/target/", "client-js/dist/", "server/src/pages/keyquay.js"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  // Scripts that drive a browser run in Node.js, and hand functions to the page.
  { ignores: [PAGES], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  ...typescript.config({
    files: ["client-js/src/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  }),
  {
    files: [PAGES],
    languageOptions: { globals: globals.browser },
    rules: {
      // The pages show what strangers wrote, so they never turn a string into markup.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property })),
      ],
    },
  },
];
