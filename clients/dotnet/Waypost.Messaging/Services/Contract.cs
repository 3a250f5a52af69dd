using System.Collections.Concurrent;
using System.ComponentModel;
using System.Reflection;
using System.Text.Json.Nodes;
using System.Text.RegularExpressions;

namespace Waypost.ServiceModel;

/// <summary>An interface, read as a set of one-way operations.</summary>
internal sealed class Contract
{
    private static readonly ConcurrentDictionary<Type, Contract> Known = new();

    private readonly Dictionary<string, Operation> _byName = [];
    private readonly Type _type;

    private Contract(Type type)
    {
        _type = type.IsInterface ? type : throw new ArgumentException($"{type} is no contract; give an interface", nameof(type));
        Operations = new[] { type }.Concat(type.GetInterfaces()).SelectMany(one => one.GetMethods())
            .Where(method => !method.IsStatic && method.DeclaringType != typeof(IDisposable))
            .ToDictionary(method => method, method => new Operation(method));
        foreach (var operation in Operations.Values)
        {
            // Send and SendAsync are one operation, as in the clients that Visual Studio writes.
            var name = Fold(operation.Name);
            if (!_byName.TryGetValue(name, out var twin))
            {
                _byName[name] = operation;
            }
            else if (twin.IsAsync == operation.IsAsync)
            {
                throw new InvalidOperationException($"{type.Name} has two operations named {operation.Name}; rename one, or set its OperationContract's Name");
            }
        }
    }

    public Dictionary<MethodInfo, Operation> Operations { get; }

    /// <summary>The names by which a configuration file may know it, the most exact first.</summary>
    public string[] ConfigurationNames =>
        [.. new[] { Attribute?.ConfigurationName, _type.FullName?.Replace('+', '.'), _type.Name, Attribute?.Name }.OfType<string>()];

    private ServiceContractAttribute? Attribute => _type.GetCustomAttribute<ServiceContractAttribute>();

    public static Contract Of(Type type) => Known.GetOrAdd(type, one => new Contract(one));

    /// <summary>Equal for all spellings of a name.</summary>
    public static string Fold(string name) => name.Replace("_", "").Replace("-", "").Replace(" ", "").ToLowerInvariant();

    public Operation Find(string label) =>
        _byName.TryGetValue(Fold(label.Split('/', '.', ':').Last()), out var operation)
            ? operation
            : throw new PoisonException($"there is no operation \"{label}\"; {_type.Name} has {string.Join(", ", _byName.Values.Select(one => one.Name))}");

    /// <summary>The document that a host publishes.</summary>
    public JsonObject Describe()
    {
        static string DescriptionOf(MemberInfo member) => member.GetCustomAttribute<DescriptionAttribute>()?.Description ?? "";
        var schemas = new Schemas();
        JsonNode OfArgument(Argument argument) => new JsonObject
        {
            ["name"] = argument.Name,
            ["required"] = argument.IsRequired,
            ["schema"] = schemas.Of(argument.Type, !argument.IsRequired),
        };
        JsonNode OfOperation(Operation operation) => new JsonObject
        {
            ["name"] = operation.Name,
            ["description"] = DescriptionOf(operation.Method),
            ["arguments"] = new JsonArray([.. operation.Arguments.Select(OfArgument)]),
        };
        return new()
        {
            ["name"] = Attribute?.Name ?? Regex.Replace(_type.Name, "^I(?=[A-Z])", ""),
            ["description"] = DescriptionOf(_type),
            ["operations"] = new JsonArray([.. _byName.Values.Select(OfOperation)]),
            ["$defs"] = schemas.Definitions,
        };
    }
}
