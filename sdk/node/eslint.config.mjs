import process from "node:process";
import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

// The runner awaits what `test` returns.
const allowForKnownSafeCalls = [
  { from: "package", package: "node:test", name: ["test", "describe"] },
];

export default defineConfig(
  { languageOptions: { parserOptions: { tsconfigRootDir: process.cwd() } } },
  { ignores: ["dist", "build"] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    files: ["**/*.ts"],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { project: "tsconfig*.json" } },
    rules: { "@typescript-eslint/no-floating-promises": ["error", { allowForKnownSafeCalls }] },
  },
);
