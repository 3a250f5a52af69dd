#if !NET
using System.Runtime.Serialization;
using System.Runtime.Serialization.Formatters;
using System.Runtime.Serialization.Formatters.Binary;
using System.Text.RegularExpressions;

namespace Waypost.Messaging;

/// <summary>
/// Writes .NET's binary serialization. MSMQ's formatter builds whatever type a message names, and so runs
/// code of the sender's choice. This one builds only primitives and the types that the program lists.
/// </summary>
public class BinaryMessageFormatter(FormatterAssemblyStyle topObjectFormat, FormatterTypeStyle typeFormat) : IMessageFormatter
{
    private const int BinaryObject = 0x300;

    public BinaryMessageFormatter()
        : this(FormatterAssemblyStyle.Simple, FormatterTypeStyle.TypesAlways)
    {
    }

    public BinaryMessageFormatter(Type[] targetTypes)
        : this() => TargetTypes = targetTypes;

    /// <summary>The types that every formatter of the program may read, besides its own.</summary>
    public static Type[] SharedTargetTypes { get; set; } = [];

    /// <summary>Every type in a body must be listed, those of members too. Arrays of a listed type count as listed.</summary>
    public Type[] TargetTypes { get; set; } = [];

    public FormatterAssemblyStyle TopObjectFormat { get; set; } = topObjectFormat;

    public FormatterTypeStyle TypeFormat { get; set; } = typeFormat;

    public bool CanRead(Message message) => message.BodyType == BinaryObject;

    public object Read(Message message)
    {
        if (!CanRead(message))
        {
            throw new InvalidOperationException("the body was not written by a BinaryMessageFormatter; use the sender's formatter, or read BodyStream");
        }

        var formatter = Formatter();
        formatter.Binder = new ListedTypes([.. SharedTargetTypes, .. TargetTypes]);
        return formatter.Deserialize(message.BodyStream);
    }

    public void Write(Message message, object obj)
    {
        var stream = new MemoryStream();
        Formatter().Serialize(stream, obj);
        (message.BodyStream, message.BodyType) = (stream, BinaryObject);
    }

    public object Clone() => MemberwiseClone();

    private BinaryFormatter Formatter() => new() { AssemblyFormat = TopObjectFormat, TypeFormat = TypeFormat };

    /// <summary>Finds types by name among the listed ones, so that a message cannot even have an assembly loaded.</summary>
    private sealed class ListedTypes(Type[] listed) : SerializationBinder
    {
        private static readonly Type[] Primitives =
        [
            typeof(bool), typeof(char), typeof(sbyte), typeof(byte), typeof(short), typeof(ushort), typeof(int), typeof(uint), typeof(long),
            typeof(ulong), typeof(float), typeof(double), typeof(decimal), typeof(string), typeof(DateTime), typeof(DateTimeOffset),
            typeof(TimeSpan), typeof(Guid),
        ];

        /// <summary>The assembly of a type argument, whose version changes from build to build.</summary>
        private static readonly Regex ArgumentAssembly = new(@", [^\[\]]*(?=\])");

        private readonly ILookup<string, Type> _types = Primitives.Concat(listed).SelectMany(WithHelpers).ToLookup(type => Plain(type.FullName));

        public override Type BindToType(string assemblyName, string typeName) => _types[Plain(typeName)].FirstOrDefault()
            // Null would leave the choice to the message after all.
            ?? throw new SerializationException($"the body holds a {Plain(typeName)}; if that is expected, add it to the formatter's TargetTypes");

        private static string Plain(string typeName) => ArgumentAssembly.Replace(typeName, "");

        /// <summary>The type, and those that the serializer writes for it or around it.</summary>
        private static IEnumerable<Type> WithHelpers(Type type)
        {
            List<Type> types = [type];
            if (type.IsValueType && Nullable.GetUnderlyingType(type) is null)
            {
                types.Add(typeof(Nullable<>).MakeGenericType(type));
            }

            if (type.IsGenericType && type.GetGenericTypeDefinition() == typeof(Dictionary<,>))
            {
                types.Add(typeof(KeyValuePair<,>).MakeGenericType(type.GenericTypeArguments));
                types.Add(typeof(EqualityComparer<>).MakeGenericType(type.GenericTypeArguments[0]).GetProperty("Default").GetValue(null).GetType());
            }

            return types.Concat(types.Select(one => one.MakeArrayType()));
        }
    }
}
#endif
