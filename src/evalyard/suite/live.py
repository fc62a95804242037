"""The keys of targets that are called: HTTP apps and prompts, and the connectors and networks behind them."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evalyard.errors import InputError
from evalyard.suite.document import Block
from evalyard.suite.section import Name, OneOrMany, PathText, Section, Tree
from evalyard.suite.targets import TargetSpec

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Method = Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda text: str(text).upper())]

MAX_CONCURRENCY = 1024
MAX_REPEATS = 1000
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]
Repeats = Annotated[int, Field(ge=1, le=MAX_REPEATS)]


def _named_after_themselves(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    return (
        {name: name for name in names}
        if isinstance(names, list) and all(isinstance(name, str) for name in names)
        else value
    )


# A block of names, or a list where each name stands for itself.
NameMap = Annotated[dict[str, Name], BeforeValidator(_named_after_themselves)]


class Pacing(Section):
    """How calls are timed and retried. None of it changes what is asked, so a resumed run may alter it."""

    concurrency: Concurrency | None = None
    requests_per_minute: Positive | None = None
    timeout_ms: Positive | None = None
    retry_count: Annotated[int, Field(ge=0, le=100)] | None = None
    retry_delay: Annotated[float, Field(ge=0)] | None = None


class Price(Section):
    """US dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)


class Environment(Section):
    shorthand = "base_url"

    base_url: Name | None = None
    # The base URL of single targets, by id.
    hosts: dict[str, Name] = Field(default_factory=dict)
    proxy: Name | None = None
    ca_bundle: Name | None = None
    variables: dict[str, Tree] = Field(default_factory=dict)


class Connector(Pacing):
    provider: Literal["openai", "azure", "anthropic", "gemini"]
    api: Literal["chat", "responses"] = "chat"
    base_url: Name | None = None
    api_key: Name | None = None
    api_version: Name | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    prices: dict[str, Price] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fits_provider(self) -> Self:
        if self.provider == "azure" and not self.base_url:
            raise ValueError('Azure needs a "base_url", such as https://NAME.openai.azure.com')
        if self.api == "responses" and self.provider not in ("openai", "azure"):
            raise InputError(f'"api: responses" is OpenAI\'s; remove it for {self.provider}.', self.at("api"))
        return self


class ModelSettings(Section):
    llm_connector_ref: Name | None = None
    model: Name
    temperature: float | None = Field(None, ge=0, le=2)
    max_tokens: Count | None = None
    extra: dict[str, Tree] = Field(default_factory=dict)
    price: Price | None = None


class JudgeSpec(ModelSettings, Pacing):
    structured_output: bool = True


class LiveSpec(TargetSpec, Pacing):
    depends_on: NameMap = Field(default_factory=dict)
    variables: dict[str, Tree] = Field(default_factory=dict)
    repeats: Repeats | None = None
    max_cost_usd: Positive | None = None
    stop_early: bool = True


class PromptSpec(LiveSpec, ModelSettings):
    type: Literal["prompt"]
    system_message: str | None = None
    user_message: Name | None = None
    tools: list[dict[str, Tree]] = Field(default_factory=list)


class RequestBody(Section):
    format: Literal["json", "raw", "urlencoded", "multipart"] = "json"
    body: Tree = None
    fields: dict[str, Tree] = Field(default_factory=dict)
    files: NameMap = Field(default_factory=dict)
    file_root: OneOrMany[Name] = Field(default_factory=list)

    @model_validator(mode="after")
    def _fits_format(self) -> Self:
        if self.files and self.format != "multipart":
            raise InputError('"files" needs "format: multipart".', self.at("files"))
        if self.fields and self.format in ("json", "raw"):
            raise InputError(f'"fields" is for forms; {self.format} takes a "body".', self.at("fields"))
        if self.fields and self.body is not None:
            raise InputError('give either "fields" or "body".', self.at("fields"))
        if self.format == "raw" and not isinstance(self.body, str):
            raise InputError('"format: raw" needs a "body" of text.', self.at("format"))
        if self.format == "multipart" and not isinstance(self.body, dict | None):
            raise InputError('"format: multipart" takes "fields", a block of keys.', self.at("body"))
        if self.format in ("urlencoded", "multipart") and not (self.fields or self.files or self.body):
            raise InputError(f'"format: {self.format}" needs "fields".', self.at("format"))
        return self


class RequestSpec(Section):
    neighbours: ClassVar[tuple[str, ...]] = ("request_template", "body")

    endpoint: Name
    method: Method = "POST"
    headers: dict[str, str] = Field(default_factory=dict)
    params: dict[str, Tree] = Field(default_factory=dict)
    request: RequestBody = Field(default_factory=RequestBody)

    @classmethod
    def prepare(cls, block: Block) -> Block:
        """`request_template` and `body` both mean `request.body`."""
        super().prepare(block)
        moved = block.only(block.keys() - {"request_template", "body"})
        for key in (key for key in block if key not in moved):
            request = moved.get("request") or Block(block.at(key))
            if not isinstance(request, Block) or "body" in request:
                raise InputError(f'"{key}" and "request" both give the body. Keep one.', block.at(key))
            request = request.only(set(request))
            request.put("body", block[key], block.at(key))
            moved.put("request", request, block.at("request" if "request" in block else key))
        return moved


class ReplyPaths(Section):
    response_path: PathText | None = None
    contexts_path: PathText | None = None
    tool_calls_path: PathText | None = None
    input_tokens_path: PathText | None = None
    output_tokens_path: PathText | None = None
    cost_path: PathText | None = None


class HttpSpec(LiveSpec, RequestSpec, ReplyPaths):
    neighbours = (*TargetSpec.neighbours, *RequestSpec.neighbours)

    type: Literal["http", "agent", "app"] = "http"
    base_url: Name | None = None
    model: Name | None = None
    price: Price | None = None
