"""Writes JSON Schemas, with a tag on the members of a union. Importing it imports pydantic."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from .unions import Unions


def generator(unions: Unions | None, titles: bool, decimals: bool) -> type[GenerateJsonSchema]:
    def tagged(schema: Any, written: JsonSchemaValue) -> JsonSchemaValue:
        return unions.tag_schema(schema.get("cls"), written) if unions else written

    class Generator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return titles and super().field_title_should_be_set(schema)

        def decimal_schema(self, schema: Any) -> JsonSchemaValue:
            return super().decimal_schema(schema) | ({"format": "decimal"} if decimals else {})

        def model_schema(self, schema: Any) -> JsonSchemaValue:
            return tagged(schema, super().model_schema(schema))

        def dataclass_schema(self, schema: Any) -> JsonSchemaValue:
            return tagged(schema, super().dataclass_schema(schema))

        def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
            return tagged(schema, super().typed_dict_schema(schema))

    return Generator
