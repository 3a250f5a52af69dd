using System.Reflection;
using System.ServiceModel.Channels;
using System.ServiceModel.Description;
using System.ServiceModel.Dispatcher;
using System.ServiceModel.MsmqIntegration;

namespace Waypost.Wcf.Formats;

/// <summary>Fills an operation's <see cref="MsmqMessage{T}"/> from the message's property. .NET Framework does that itself, and Mono does not.</summary>
internal sealed class MsmqMessageFormatter(Type parameter) : IDispatchMessageFormatter
{
    private readonly FieldInfo _property =
        parameter.GetFields(BindingFlags.Instance | BindingFlags.NonPublic).Single(field => field.FieldType == typeof(MsmqIntegrationMessageProperty));

    public static MsmqMessageFormatter? IfNeeded(OperationDescription? operation) =>
        Dispatch.WcfRuntime.IsMono && operation is not null && ParameterOf(operation) is { } parameter ? new(parameter) : null;

    /// <summary>The <see cref="MsmqMessage{T}"/> that the operation takes, if it takes one.</summary>
    public static Type? ParameterOf(OperationDescription operation) =>
        operation.Messages[0].MessageType is { IsGenericType: true } type && type.GetGenericTypeDefinition() == typeof(MsmqMessage<>) ? type : null;

    public void DeserializeRequest(Message message, object[] parameters)
    {
        var property = IntegrationProperty.In(message) ?? throw new InvalidOperationException("an MsmqMessage needs waypostIntegrationBinding");
        parameters[0] = Activator.CreateInstance(parameter, [property.Body]);
        _property.SetValue(parameters[0], property);
    }

    public Message SerializeReply(MessageVersion messageVersion, object[] parameters, object result) =>
        throw new NotSupportedException("a queued operation has no reply");
}
