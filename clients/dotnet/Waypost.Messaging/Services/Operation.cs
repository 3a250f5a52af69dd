using System.Reflection;
using System.Runtime.ExceptionServices;
using System.Text.Json;

namespace Waypost.ServiceModel;

internal sealed class Argument(ParameterInfo parameter)
{
    public string Name { get; } = parameter.Name ?? "";

    public string FoldedName { get; } = Contract.Fold(parameter.Name ?? "");

    public int Position => parameter.Position;

    public Type Type => parameter.ParameterType;

    public object? Default => parameter.HasDefaultValue ? parameter.DefaultValue : null;

    public bool DefaultsToNull => parameter.HasDefaultValue && parameter.DefaultValue is null;

    public bool IsRequired => !parameter.HasDefaultValue && !MayBeNull;

    public bool MayBeNull { get; } =
#if NET
        new NullabilityInfoContext().Create(parameter).WriteState != NullabilityState.NotNull;
#else
        !parameter.ParameterType.IsValueType || Nullable.GetUnderlyingType(parameter.ParameterType) is not null;
#endif
}

/// <summary>One method of a contract, and the body of a call to it.</summary>
internal sealed class Operation
{
    private const string AsyncSuffix = "Async";

    private readonly int _parameters;
    private readonly int _cancellation;

    public Operation(MethodInfo method)
    {
        var parameters = method.GetParameters();
        if ((method.ReturnType != typeof(void) && method.ReturnType != typeof(Task))
            || method.IsGenericMethod || parameters.Any(one => one.ParameterType.IsByRef))
        {
            throw new InvalidOperationException(
                $"{method.DeclaringType?.Name}.{method.Name} cannot be queued: the caller has gone when it runs, so it returns "
                + "void or Task and has no out, ref or type parameters; send a result as a call to a reply queue");
        }

        Method = method;
        var hasSuffix = IsAsync && method.Name.EndsWith(AsyncSuffix, StringComparison.Ordinal);
        Name = method.GetCustomAttribute<OperationContractAttribute>()?.Name
            ?? (hasSuffix ? method.Name.Remove(method.Name.Length - AsyncSuffix.Length) : method.Name);
        _parameters = parameters.Length;
        _cancellation = Array.FindIndex(parameters, one => one.ParameterType == typeof(CancellationToken));
        Arguments = [.. parameters.Where(one => one.Position != _cancellation).Select(one => new Argument(one))];
    }

    public MethodInfo Method { get; }

    public string Name { get; }

    public Argument[] Arguments { get; }

    public bool IsAsync => Method.ReturnType == typeof(Task);

    public CancellationToken CancellationIn(object?[] values) => _cancellation < 0 ? default : (CancellationToken)values[_cancellation]!;

    public byte[] Write(object?[] values)
    {
        var stream = new MemoryStream();
        using (var writer = new Utf8JsonWriter(stream, new() { Encoder = CallJson.Options.Encoder }))
        {
            writer.WriteStartObject();
            foreach (var argument in Arguments)
            {
                if (values[argument.Position] is { } value)
                {
                    writer.WritePropertyName(argument.Name);
                    JsonSerializer.Serialize(writer, value, argument.Type, CallJson.Options);
                }
                else if (!argument.DefaultsToNull)
                {
                    // Left out, it would become the parameter's default.
                    writer.WriteNull(argument.MayBeNull ? argument.Name : throw new ArgumentNullException(argument.Name));
                }
            }

            writer.WriteEndObject();
        }

        return stream.ToArray();
    }

    /// <summary>The values for the method's parameters.</summary>
    public object?[] Read(byte[] body)
    {
        var (values, seen) = (new object?[_parameters], new bool[_parameters]);
        try
        {
            if (body.Length > 0)
            {
                using var document = JsonDocument.Parse(CallJson.Text(body));
                ReadMembers(document.RootElement, values, seen);
            }
        }
        catch (Exception cause) when (cause is JsonException or InvalidOperationException)
        {
            throw new PoisonException($"the body is not a JSON object with the arguments of {Name}: {cause.Message}", cause);
        }

        foreach (var argument in Arguments.Where(one => !(seen[one.Position] && one.MayBeNull)))
        {
            values[argument.Position] ??= argument.IsRequired
                ? throw new PoisonException($"the call lacks the argument {argument.Name}")
                : argument.Default;
        }

        return values;
    }

    public Task Invoke(object service, object?[] values, CancellationToken stop)
    {
        if (_cancellation >= 0)
        {
            values[_cancellation] = stop;
        }

        try
        {
            return Method.Invoke(service, values) as Task ?? Task.CompletedTask;
        }
        catch (TargetInvocationException error) when (error.InnerException is { } cause)
        {
            ExceptionDispatchInfo.Capture(cause).Throw();
            throw;
        }
    }

    private void ReadMembers(JsonElement call, object?[] values, bool[] seen)
    {
        foreach (var member in call.EnumerateObject())
        {
            var name = Contract.Fold(member.Name);
            if (Array.Find(Arguments, one => one.FoldedName == name) is not { } argument)
            {
                continue;
            }

            if (seen[argument.Position])
            {
                throw new PoisonException($"the call has the argument {argument.Name} twice");
            }

            seen[argument.Position] = true;
            try
            {
                values[argument.Position] = member.Value.ValueKind == JsonValueKind.Null ? null : member.Value.Deserialize(argument.Type, CallJson.Options);
            }
            catch (JsonException cause)
            {
                throw new PoisonException($"the argument {argument.Name} is wrong: {cause.Message}", cause);
            }
        }
    }
}
